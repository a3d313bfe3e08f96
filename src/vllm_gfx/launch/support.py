"""What a verdict means for the user: why a model is refused or slow, and what to do instead."""

import re
from collections.abc import Iterator

from vllm_gfx import models
from vllm_gfx.findings import Finding
from vllm_gfx.launch import fit
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import listing
from vllm_gfx.launch.plan import Plan
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import Cell
from vllm_gfx.models.config import Model
from vllm_gfx.trial.verdict import Verdict, is_emulated
from vllm_gfx_hardware import targets

GGUF_PLUGIN = "vllm-gguf-plugin"
ANYWAY = "; to try anyway, pass --skip-model-check"
ADD_AITER = "add AITER to the build, with `nix run .#update -- --aiter`"
LISTED = "`vllm-gfx models` lists some that run"
CURES = (
    (
        "trust.remote.code|custom code",
        "model-unsupported",
        "pass --trust-remote-code, if you trust the repository's code",
    ),
    (
        "architectures? .* not supported|not recognize this architecture",
        "model-unsupported",
        f"this vLLM lacks it; {LISTED}",
    ),
    (
        "^argument |unrecognized arguments",
        "flag-unsupported",
        "correct the flag; `vllm serve --help=all` lists them",
    ),
    (
        "[Vv]alidation error for",
        "model-unsupported",
        "correct its config.json, or that value with --hf-overrides",
    ),
    ("not a valid JSON", "model-unsupported", "save it as plain JSON in UTF-8, with no byte-order mark"),
    ("max_lora_rank", "flag-unsupported", "raise --max-lora-rank"),
    ("not support LoRA", "flag-unsupported", "merge the adapter into the model, and drop --enable-lora"),
    ("max_model_len", "flag-unsupported", "drop --max-model-len, or pass a smaller one"),
    ("[Pp]ipeline parallel", "flag-unsupported", "use --tensor-parallel-size in its place"),
    ("kv.cache.dtype|KV cache dtype", "flag-unsupported", "pass another --kv-cache-dtype, such as auto"),
    ("experts have fewer blocks", "flag-unsupported", "add --enable-expert-parallel"),
    ("parser", "flag-unsupported", "drop the parser's flag, and one is chosen for you"),
)
"""A part of vLLM's reason, the finding's name, and the advice."""


def needs_aiter(cell: Cell) -> bool:
    return "AITER" in cell.reason and targets.table()[cell.target].aiter


def gguf_obstacle(target: str, build: Build) -> str | None:
    if target == "cpu":
        return "its kernels are only for GPUs"
    if "vllm" in build.versions and GGUF_PLUGIN not in build.versions:
        return f"it needs the kernels of {GGUF_PLUGIN}, which this build lacks"
    return None


def of_gguf(target: str, family: models.Family, model: str, build: Build) -> Cell:
    """For the table of models."""
    is_checked = any(formats.GGUF in keys for keys in family.models.values())
    reason = gguf_obstacle(target, build) or (
        None if is_checked else "we have not checked this family's tensors"
    )
    if reason:
        return Cell(target, model, formats.GGUF, "refused", reason=reason)
    return cells.cell(target, model, formats.GGUF)


def instead(cell: Cell, but: str | None = None) -> str:
    """The formats that are known to run there, or else those that vLLM has kernels for everywhere."""
    if needs_aiter(cell):
        return ADD_AITER
    same = (cells.cell(cell.target, cell.model, key) for key in formats.FORMATS if key != formats.GGUF)
    others = [each for each in same if each.support != "unknown"]
    working = [formats.FORMATS[each.format] for each in others if each.runs]
    if others and not working:
        return f"serve another model: `vllm-gfx models --targets {cell.target}` lists those that run"
    if cell.target == "cpu":
        return "serve its 16-bit checkpoint, in safetensors"
    names = listing(name for name in working or ["16-bit", "AWQ", "GPTQ"] if name != but)
    return f"serve a safetensors checkpoint of it in one of these formats: {names}"


def cure(verdict: Verdict, model: Model, format: str | None, made: Plan) -> tuple[str, str]:
    """The finding's name, and the advice."""
    request, target = made.request, made.choice.runs_as or "cpu"
    tensor = request.integer(fit.TENSOR, 1)
    if tensor > 1 and not model.splits_over(tensor):
        layout = next(fit.layouts(model, tensor * request.integer(fit.PIPELINE, 1)), None)
        return "heads-do-not-divide", f"use {fit.words(*layout, request)}" if layout else "use fewer GPUs"
    if "AITER" in verdict.refusal and targets.chip(target).aiter:
        return "model-unsupported", ADD_AITER
    for pattern, name, advice in CURES:
        if re.search(pattern, verdict.refusal):
            return name, advice
    if verdict.is_draft_refused:
        return (
            "flag-unsupported",
            "drop --speculative-config, or use a checkpoint whose draft or MTP head vLLM loads",
        )
    if verdict.steps:  # The whole model ran, and a stage of the pipeline did not.
        return "flag-unsupported", f"use fewer stages, or {fit.TENSOR} in place of {fit.PIPELINE}"
    if tensor > 1 and re.search("divisible|tensor.parallel", verdict.refusal):
        return "flag-unsupported", f"use {fit.PIPELINE} in place of {fit.TENSOR}"
    if format in (None, formats.FORMATS[formats.PLAIN]):
        return "model-unsupported", f"check the flags, or serve another model: {LISTED}"
    return "quantization-unsupported", instead(Cell(target, cells.nearest(model) or "", ""), but=format)


def findings(verdict: Verdict, model: Model, format: str | None, made: Plan) -> Iterator[Finding]:
    target = made.choice.runs_as or "this machine"
    if verdict.refusal:
        name, advice = cure(verdict, model, format, made)
        advice += ANYWAY if name in ("model-unsupported", "quantization-unsupported") else ""
        what = "Its draft or MTP head" if verdict.is_draft_refused else "This model"
        yield Finding(name, "error", f"{what} does not start on {target}: {verdict.refusal}.", f"# {advice}")
        return
    if verdict.support == "slow":
        emulated = listing(kernel for kernel in verdict.kernels if is_emulated(kernel))
        message = f"This model is slow on {target}: its format is emulated, by {emulated}."
        cell = Cell(target, cells.nearest(model) or "", "")
        yield Finding("model-slow", "warning", message, f"# {instead(cell, but=format)}")
    for each in verdict.unchecked:
        yield Finding("model-not-checked", "info", f"Not checked: {each}.")
