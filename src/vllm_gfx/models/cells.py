"""What the checker found for each model and format on each target. `scripts/models` writes cells.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from vllm_gfx import models
from vllm_gfx.models.config import Model

Support = Literal["tuned", "stock", "slow", "refused", "unknown"]
CELLS = Path(__file__).with_name("cells.json")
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
    """vLLM's version, the dtype, the steps that ran, and the kernels that they launched."""
    limits: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Each of TENSOR_PARALLEL and MTP with which it did not start, and why."""

    @property
    def runs(self) -> bool:
        return self.support in ("tuned", "stock", "slow")


def shape(name: str) -> Model:
    return Model(models.document("shapes")[name]["config"])


@cache
def recorded() -> dict[tuple[str, str, str], Cell]:
    cells = (Cell(**each) for each in json.loads(CELLS.read_bytes()))
    return {(cell.target, cell.model, cell.format): cell for cell in cells}


def cell(target: str, model: str, format: str) -> Cell:
    return recorded().get((target, model, format)) or Cell(target, model, format)


def nearest(model: Model) -> str | None:
    """The checked member of its family that stands for it: one with experts if it has them, and else one without."""
    names = list(model.family.models) if model.family else []
    stated = model.heads and model.layers
    return next((name for name in names if not stated or shape(name).has_experts == model.has_experts), None)
