"""Adds the model's side to a plan for the host: its fit, its support and its parsers."""

from collections.abc import Mapping
from dataclasses import replace

from vllm_gfx.findings import Finding
from vllm_gfx.launch import build, chat, fit, gguf, memory, support
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.request import Request
from vllm_gfx.models import formats
from vllm_gfx.models.config import Config, Model
from vllm_gfx.models.formats import Quantization
from vllm_gfx_hardware import targets

DTYPES = {"half": "float16", "float": "float32"}
NEVER_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")
"""vLLM's list."""
PARSERS_SINCE = (0, 32)
"""An older vLLM may lack a parser or a flag, and would not start."""


def overridden(config: Config, overrides: Config) -> Config:
    """As --hf-overrides does, it merges the config of a part, and replaces any other value."""
    parts = {
        key: {**config[key], **value}
        for key, value in overrides.items()
        if key.endswith("_config") and key != "quantization_config"
        if isinstance(value, dict) and isinstance(config.get(key), dict)
    }
    return {**config, **overrides, **parts}


def typed_dtype(request: Request) -> str | None:
    typed = (request.text("--dtype") or "auto").lower()
    return None if typed == "auto" else DTYPES.get(typed, typed)


def default_dtype(model: Model, target: targets.Target) -> str | None:
    """The type that our vLLM will choose on a GPU."""
    if target.bf16 == "no" and model.family and model.family.float16:
        return "float16"
    if model.dtype and model.config.get("model_type") in NEVER_IN_FLOAT16:
        return "bfloat16"
    if model.dtype == "float32":
        return "bfloat16" if model.generates or target.bf16 == "no" else "float16"
    return model.dtype


def loaded_bytes(checkpoint: Checkpoint, model: Model, found: Quantization, request: Request) -> int | None:
    """Plain weights are converted as they load. What quantising them then leaves is not known."""
    size = checkpoint.weights_bytes
    if size is None or checkpoint.gguf or formats.stated_in(checkpoint.config):
        return size
    if found.method:
        return None
    return size * (2 if typed_dtype(request) == "float32" else 1) // (2 if model.dtype == "float32" else 1)


def deciding(made: Plan, *decisions: Addition | Finding) -> Plan:
    additions = (each for each in decisions if isinstance(each, Addition))
    noted = made.noting(*(each for each in decisions if isinstance(each, Finding)))
    return replace(noted, additions=(*additions, *made.additions))


def with_support(made: Plan, checkpoint: Checkpoint, model: Model, found: Quantization) -> Plan:
    target = targets.chip(made.choice.runs_as or ("unknown" if made.build.gpu_targets else "cpu"))
    cell = support.judge(model, found, target, made.build)
    is_ours = made.choice.gpus and not made.build.is_foreign
    summary = fit.Fit(
        weights_bytes=loaded_bytes(checkpoint, model, found, made.request),
        support=cell.support,
        dtype=typed_dtype(made.request) or (default_dtype(model, target) if is_ours else None),
        family=model.family.name if model.family else None,
        format=None if checkpoint.problem else found.name,
        checked_with=cell.model if cell.evidence else None,
    )
    return replace(made, fit=summary).noting(*support.findings(cell, model, found, made.request))


def with_parsers(made: Plan, checkpoint: Checkpoint, model: Model, environ: Mapping[str, str]) -> Plan:
    version = build.release(made.build.versions.get("vllm", "")) or PARSERS_SINCE
    if version < PARSERS_SINCE or made.request.is_worker or made.request.has("--headless"):
        return made
    return deciding(made, *chat.decisions(made.request, checkpoint, model, environ))


def with_memory(made: Plan, host: Host, model: Model) -> Plan:
    request, gpus, size = made.request, made.choice.gpus, made.fit.weights_bytes
    if not gpus:
        return made
    room, count = memory.budget(gpus, host, request), fit.sharers(model, request)
    made = replace(made, fit=replace(made.fit, memory_bytes=room.usable * count if room else None))
    return deciding(made, *memory.additions(room, size and size // count, gpus, model, request))


def fitted(made: Plan, host: Host, checkpoint: Checkpoint | None, environ: Mapping[str, str]) -> Plan:
    """With no checkpoint, nothing is judged, and the memory is still shared out."""
    if checkpoint is None:
        return with_memory(made, host, Model({}))
    if checkpoint.error:
        return made.noting(checkpoint.error)
    request = made.request
    model = Model(overridden(checkpoint.config, request.mapping("--hf-overrides")))
    found = formats.quantization(model.config, request.text("--quantization"))
    if checkpoint.gguf:
        found = Quantization(formats.GGUF, format=formats.GGUF)
    made = with_support(made, checkpoint, model, found)
    if checkpoint.gguf and made.fit.support != "refused":
        made = deciding(made, *gguf.decisions(checkpoint.gguf, model, request))
    if checkpoint.problem:
        message = (
            f"The model was not checked, and no parser was chosen, because {checkpoint.problem}. Going on."
        )
        return with_memory(made, host, model).noting(Finding("model-not-checked", "info", message))
    made = with_memory(with_parsers(made, checkpoint, model, environ), host, model)
    if not made.choice.gpus:
        return made
    too_large = fit.findings(made.fit.weights_bytes, model, found, request, made.choice, host)
    return made.noting(*fit.of_heads(model, request), *too_large)
