"""Whether a target can run a model in its format, by the table of models."""

from collections.abc import Iterator
from dataclasses import replace

from vllm_gfx import models
from vllm_gfx.findings import Finding
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import listing
from vllm_gfx.launch.request import Request
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import Cell
from vllm_gfx.models.config import Model
from vllm_gfx.models.formats import Quantization
from vllm_gfx_hardware import targets

GGUF_PLUGIN = "vllm-gguf-plugin"


def lacking(found: Quantization, target: targets.Target) -> str | None:
    """The type that a format needs and the hardware does not have."""
    if found.is_fp8 and target.fp8 == "none":
        return f"{target.name} has no fp8"
    if "mxfp4" in found.method and not target.mxfp4_moe:
        return f"vLLM has no MXFP4 kernels for {target.name}"
    return None


def needs_aiter(cell: Cell) -> bool:
    return "AITER" in cell.reason and targets.table()[cell.target].aiter


def of_gguf(target: str, family: models.Family | None, model: str, build: Build) -> Cell:
    unknown = Cell(target, model, formats.GGUF)
    has_plugin = GGUF_PLUGIN in build.versions
    if build.is_foreign and has_plugin:
        return unknown
    if target == "cpu":
        reason = f"vLLM reads GGUF only through {GGUF_PLUGIN}, which has kernels only for GPUs"
    elif "vllm" in build.versions and not has_plugin:
        reason = f"vLLM reads GGUF only through {GGUF_PLUGIN}, which this build lacks"
    elif family and not any(formats.GGUF in keys for keys in family.models.values()):
        reason = f"{GGUF_PLUGIN} cannot load this family"
    else:
        return cells.cell(target, model, formats.GGUF)
    return replace(unknown, support="refused", reason=reason)


def judge(model: Model, found: Quantization, target: targets.Target, build: Build) -> Cell:
    """Its family's cell. Without one, nothing is claimed, and only a method that ROCm lacks is refused."""
    name, key = cells.nearest(model) or "", found.format or ""
    unknown = Cell(target.name, name, key)
    if key == formats.GGUF:
        return of_gguf(target.name, model.family, name, build)
    if not target.is_gpu or target.name not in targets.table():
        return unknown
    if found.method and found.method not in formats.ROCM_METHODS:
        reason = f"vLLM does not support {found.method!r} on ROCm"
        return replace(unknown, support="unknown" if build.is_foreign else "refused", reason=reason)
    # The cells are of our patched vLLM with no AITER, and say nothing of another's.
    if not build.is_foreign and (cell := cells.cell(target.name, name, key)).support != "unknown":
        return unknown if needs_aiter(cell) and not build.lacks_aiter else cell
    if not (lack := lacking(found, target)):
        return unknown
    if build.is_foreign:
        return replace(unknown, reason=f"this vLLM may not run it, since {lack}")
    return unknown if key else replace(unknown, reason=f"that form has not been checked, and {lack}")


def instead(cell: Cell) -> str:
    """The formats that are known to run there, or else those that vLLM has kernels for everywhere."""
    if needs_aiter(cell):
        return "add AITER to the build, with `nix run .#update -- --aiter`"
    same = (cells.cell(cell.target, cell.model, key) for key in formats.FORMATS if key != formats.GGUF)
    others = [each for each in same if each.support != "unknown"]
    working = [formats.FORMATS[each.format] for each in others if each.runs]
    if others and not working:
        return f"serve another model: `vllm-gfx models --targets {cell.target}` lists those that run"
    if cell.target == "cpu":
        return "serve its 16-bit checkpoint, in safetensors"
    names = listing(working or ["16-bit", "AWQ", "GPTQ"])
    return f"serve a safetensors checkpoint of it in one of these formats: {names}"


def of_limits(cell: Cell, model: Model, request: Request) -> Iterator[Finding]:
    """They come from a model's shapes, so for another size of the family they are only a warning."""
    has_whole_experts = (
        cell.format == formats.GGUF and model.has_experts and request.has("--enable-expert-parallel")
    )
    asked = {
        cells.TENSOR_PARALLEL: request.integer(cells.TENSOR_PARALLEL, 1) > 1 and not has_whole_experts,
        cells.MTP: request.mapping(cells.MTP).get("method") == "mtp",
    }
    for flag, reason in cell.limits.items():
        if asked[flag]:
            is_same = model.text.get("hidden_size") == cells.shape(cell.model).text.get("hidden_size")
            message = f"{cell.model} in this format does not start on {cell.target} with {flag}: {reason}."
            fix = (
                "# use --pipeline-parallel-size in its place"
                if flag == cells.TENSOR_PARALLEL
                else "# drop it"
            )
            yield Finding("flag-unsupported", "error" if is_same else "warning", message, fix)


def findings(cell: Cell, model: Model, found: Quantization, request: Request) -> Iterator[Finding]:
    yield from of_limits(cell, model, request)
    what = f"{model.family.name if model.family else 'This model'} in {found.name}"
    if cell.support == "refused":
        kind = "model-unsupported" if cell.format == formats.PLAIN else "quantization-unsupported"
        fix = f"# {instead(cell)}; to try anyway, pass --skip-model-check"
        yield Finding(kind, "error", f"{what} cannot run on {cell.target}: {cell.reason}.", fix)
    elif cell.support == "slow":
        yield Finding("model-slow", "info", f"{what} is slow on {cell.target}: {cell.reason}.")
    elif cell.reason:  # A doubt about a cell that is unknown.
        yield Finding("quantization-unsupported", "warning", f"{what}: {cell.reason}.", f"# {instead(cell)}")
