"""How each model of the table is expected to run, in each format and on each target. `scripts/models` checks it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from vllm_gfx import models
from vllm_gfx.models import formats
from vllm_gfx.models.config import Model
from vllm_gfx_hardware import choice, targets

Support = Literal["tuned", "stock", "slow", "refused", "unknown"]
TENSOR_PARALLEL, MTP = "--tensor-parallel-size", "--speculative-config"
FIRST_TARGETS = ("gfx906", "gfx1030", "gfx1151", "gfx942")
"""One of each kind of GPU. They are shown unless others are named."""


@dataclass(frozen=True)
class Cell:
    target: str
    model: str
    format: str
    support: Support = "unknown"
    reason: str = ""
    """Why it is slow or refused."""
    evidence: Mapping[str, object] = field(default_factory=dict, hash=False)
    """The command that tries such a model. In a cell that has just been checked, it is what ran."""
    limits: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Each of TENSOR_PARALLEL and MTP with which it did not start, and why."""

    @property
    def runs(self) -> bool:
        return self.support in ("tuned", "stock", "slow")


def members() -> dict[str, Sequence[str]]:
    """Each model of the table, with its formats."""
    return {name: keys for family in models.table().values() for name, keys in family.models.items()}


def checked_as(name: str) -> str:
    """The model itself, or an earlier one with the same shapes."""
    return str(models.document("shapes")[name].get("same_as", name))


def shape(name: str, is_cut: bool = False) -> Model:
    """Cut, it has one layer of each kind."""
    entry = models.document("shapes")[checked_as(name)]
    config = dict(entry["config"])
    for key, value in entry["cut"].items() if is_cut else ():
        config[key] = {**config[key], **value} if isinstance(value, dict) else value
    return Model(config)


def kernel_for(format: str, has_experts: bool) -> choice.Tuned | None:
    """Which of our kernels would multiply by most of such a model's weights."""
    if format == formats.PLAIN:
        return choice.PLAIN_EXPERTS if has_experts else choice.GEMM
    floats = {"fp8-channel": choice.FP8, "fp8-block": choice.FP8, "mxfp4": choice.MXFP4}
    return choice.GGUF if format == formats.GGUF else floats.get(format, choice.INTEGERS)


def cell(target: str, model: str, format: str) -> Cell:
    if format not in members().get(model, ()) or target not in targets.gpu_targets():
        return Cell(target, model, format)
    kernel = kernel_for(format, shape(model).has_experts)
    support: Support = "tuned" if kernel and kernel.is_for(targets.table()[target]) else "stock"
    found = Cell(target, model, format, support, evidence={"trial": f"vllm-gfx try --target {target} MODEL"})
    place = {"targets": target, "models": checked_as(model), "formats": format}
    for verdict in models.document("verdicts")["verdict"]:
        if all(value in verdict.get(key, [value]) for key, value in place.items()):
            found = replace(found, **{key: verdict[key] for key in verdict.keys() - place.keys()})
    return found


def nearest(model: Model) -> str | None:
    """The checked member of its family that stands for it: one with experts if it has them, and else one without."""
    names = list(model.family.models) if model.family else []
    stated = model.heads and model.layers
    return next((name for name in names if not stated or shape(name).has_experts == model.has_experts), None)
