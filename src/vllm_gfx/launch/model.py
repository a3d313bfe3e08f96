"""Adds the model's side to a plan for the host: the trial's verdict, its fit and its parsers."""

from collections.abc import Mapping
from dataclasses import replace

from vllm_gfx.findings import Finding
from vllm_gfx.gguf.contents import Contents
from vllm_gfx.launch import chat, checkpoint, fit, gguf, memory, support
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.findings import has_error
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.repository import Finder
from vllm_gfx.models import formats
from vllm_gfx.models.config import Model
from vllm_gfx.trial import ask
from vllm_gfx.trial.process import Progress
from vllm_gfx.trial.verdict import Verdict


def deciding(made: Plan, *decisions: Addition | Finding) -> Plan:
    additions = (each for each in decisions if isinstance(each, Addition))
    noted = made.noting(*(each for each in decisions if isinstance(each, Finding)))
    return replace(noted, additions=(*additions, *made.additions))


def with_memory(made: Plan, host: Host, model: Model, verdict: Verdict) -> Plan:
    request, gpus = made.request, made.choice.gpus
    if not gpus:
        return made
    room, count = memory.budget(gpus, host, request), fit.sharers(model, request)
    stage = fit.tightest(verdict, room, request)
    made = deciding(made, *memory.additions(room, stage, gpus, request))
    sizes = replace(
        made.fit,
        weights_bytes=verdict.weights_bytes and verdict.weights_bytes * count,
        memory_bytes=room.usable * count if room else None,
        context=fit.context(stage, fit.cache_room(room, stage, made.argv[2:])) if room else None,
    )
    return replace(made, fit=sizes)


def fitted(made: Plan, host: Host, files: Checkpoint, verdict: Verdict, environ: Mapping[str, str]) -> Plan:
    request, model = made.request, Model(files.config)
    facts = replace(made.fit, support=verdict.support, dtype=verdict.dtype, kernels=verdict.kernels)
    made = replace(made, fit=facts).noting(*support.findings(verdict, model, facts.format, made))
    if verdict.refusal:
        return made
    made = with_memory(deciding(made, *chat.decisions(request, verdict, environ)), host, model, verdict)
    return made.noting(*fit.findings(made, verdict, model, host)) if made.choice.gpus else made


def not_checked(made: Plan, host: Host, files: Checkpoint, why: str, environ: Mapping[str, str]) -> Plan:
    message = (
        f"The model was not checked, and no parser for tools or thinking was chosen, because {why}. Going on."
    )
    made = made.noting(Finding("model-not-checked", "info", message))
    if made.request.folder and files.config:  # The files' size still shows whether they can fit.
        size = sum(each.size for each in Contents.of(formats.stated_in(files.config)).files.values())
        share = size // fit.sharers(Model(files.config), made.request)
        return fitted(made, host, files, Verdict(weights_bytes=share), environ)
    return unjudged(deciding(made, *chat.decisions(made.request, Verdict(), environ)), host)


def unjudged(made: Plan, host: Host) -> Plan:
    """The memory is still shared out."""
    return with_memory(made, host, Model({}), Verdict())


def judged(made: Plan, host: Host, find: Finder, environ: Mapping[str, str], progress: Progress) -> Plan:
    if has_error((made := gguf.unpacked(made, find, environ)).findings):
        return made
    files = checkpoint.read(made.request, find)
    if files.error:
        return made.noting(files.error)
    model = Model(files.config)
    found = formats.quantization(files.config, made.request.text("--quantization"))
    name = None if files.problem else found.name
    made = replace(made, fit=fit.Fit(family=model.family.name if model.family else None, format=name))
    if files.problem:
        return not_checked(made, host, files, files.problem, environ)
    try:
        verdict = ask.verdict(made, files, find, environ, progress)
    except OSError as error:  # Such as a full disk.
        return not_checked(made, host, files, f"the trial could not be run ({error.strerror})", environ)
    if verdict:
        return fitted(made, host, files, verdict, environ)
    return not_checked(
        made, host, files, f"there is no engine for {ask.target_of(made)} here to ask", environ
    )
