"""Adds the model's side to a plan for the host: its fit, its support and its parsers."""

from collections.abc import Mapping
from dataclasses import replace

from vllm_gfx.findings import Finding
from vllm_gfx.launch import build, chat, fit, memory, support
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.request import Request
from vllm_gfx.models import formats
from vllm_gfx.models.config import Config, Model
from vllm_gfx_hardware import targets

DTYPES = {"half": "float16", "float": "float32"}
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


def dtype(model: Model, request: Request, target: targets.Target) -> str | None:
    """The type that our vLLM will choose."""
    if (typed := (request.text("--dtype") or "auto").lower()) != "auto":
        return DTYPES.get(typed, typed)
    if target.bf16 == "no" and model.family and model.family.float16:
        return "float16"
    if model.dtype == "float32" or (model.dtype and target.bf16 == "no" and not model.generates):
        return "bfloat16" if model.generates or target.bf16 == "no" else "float16"
    return model.dtype


def loaded_bytes(
    checkpoint: Checkpoint, model: Model, found: formats.Quantization, runs_in: str | None
) -> int | None:
    """Plain weights are converted as they load. What quantising them then leaves is not known."""
    size = checkpoint.weights_bytes
    if size is None or checkpoint.is_gguf or formats.stated_in(checkpoint.config):
        return size
    if found.method:
        return None
    return size * (2 if runs_in == "float32" else 1) // (2 if model.dtype == "float32" else 1)


def with_decisions(made: Plan, *decisions: Addition | Finding) -> Plan:
    additions = (each for each in decisions if isinstance(each, Addition))
    noted = made.noting(*(each for each in decisions if isinstance(each, Finding)))
    return replace(noted, additions=(*additions, *made.additions))


def on_gpus(
    made: Plan,
    host: Host,
    checkpoint: Checkpoint | None,
    model: Model,
    size: int | None,
    found: formats.Quantization,
) -> Plan:
    request, gpus = made.request, made.choice.gpus
    room, count = memory.budget(gpus, host, request), fit.sharers(model, request)
    decisions: list[Addition | Finding] = [
        *memory.additions(room, size and size // count, gpus, model, request)
    ]
    if checkpoint and not checkpoint.problem:
        decisions += [
            *fit.of_heads(model, request),
            *fit.findings(size, model, found, request, made.choice, host),
        ]
    return replace(
        with_decisions(made, *decisions), fit=replace(made.fit, memory_bytes=room and room.usable * count)
    )


def fitted(made: Plan, host: Host, checkpoint: Checkpoint | None, environ: Mapping[str, str]) -> Plan:
    """With no checkpoint, nothing is judged, and the memory is still shared out."""
    request, known = made.request, checkpoint or Checkpoint()
    target = targets.chip(made.choice.runs_as or ("unknown" if made.build.gpu_targets else "cpu"))
    model = Model(overridden(known.config, request.mapping("--hf-overrides")))
    found = formats.quantization(
        model.config, formats.GGUF if known.is_gguf else request.text("--quantization")
    )
    runs_in = dtype(model, request, target) if made.choice.gpus and not made.build.is_foreign else None
    size = loaded_bytes(
        known, model, found, runs_in or DTYPES.get(request.text("--dtype") or "", request.text("--dtype"))
    )
    if checkpoint:
        cell = support.judge(model, found, target, made.build)
        summary = fit.Fit(
            weights_bytes=size,
            support=cell.support,
            dtype=runs_in,
            family=model.family.name if model.family else None,
            format=None if known.problem else found.name,
            checked_with=cell.model if cell.evidence else None,
        )
        made = replace(made, fit=summary).noting(*support.findings(cell, model, found, request))
        version = build.release(made.build.versions.get("vllm", "")) or PARSERS_SINCE
        if known.problem:
            message = (
                f"The model was not checked, and no parser was chosen, because {known.problem}. Going on."
            )
            made = made.noting(Finding("model-not-checked", "info", message))
        elif version >= PARSERS_SINCE and not (request.is_worker or request.has("--headless")):
            made = with_decisions(made, *chat.decisions(request, known, model, environ))
    return on_gpus(made, host, checkpoint, model, size, found) if made.choice.gpus else made
