"""Plans and findings as text and as JSON, with no secret in either."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click

from vllm_gfx import redaction
from vllm_gfx.findings import Finding
from vllm_gfx.launch import memory
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import gib, has_error, listing
from vllm_gfx.launch.fit import Fit
from vllm_gfx.launch.plan import Plan
from vllm_gfx_hardware.kfd import Gpu

COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
ROUTINE = re.compile(
    r"VLLM_ROCM_USE_AITER=0|(HIP_VISIBLE_DEVICES|TORCH_BLAS_PREFER_HIPBLASLT|ROCPROFILER_QUEUE_INTERPOSITION"
    r"|HSA_TOOLS_DISABLE_REGISTER|HSA_DISABLE_COREDUMP_ON_EXCEPTION|\w+_SOCKET_IFNAME|\w+_USAGE_STATS\w*"
    r"|VLLM_(HOST_IP|MEDIA_CONNECTOR|USE_RUST_FRONTEND|CPU_OMP_THREADS_BIND)|OMP_WAIT_POLICY"
    r"|VLLM_ENABLE_V1_MULTIPROCESSING"
    r"|--(host|middleware|max-model-len|enforce-eager|enable-auto-tool-choice|tool-strict-level))(=.*)?"
)
"""The variables and flags, as NAME=VALUE, that tell nothing about this machine or this model."""


def gpu_json(gpu: Gpu) -> dict[str, Any]:
    """Without its UUID, which is a serial number."""
    return {key: value for key, value in asdict(gpu).items() if key != "unique_id"}


def build_json(build: Build) -> dict[str, Any]:
    return {"targets": build.targets, "versions": build.versions, "build": build.manifest}


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "gpus": [gpu_json(each.gpu) | {"runs_as": each.runs_as} for each in plan.choice.routes],
        "env": redaction.data(plan.env),
        "unset": plan.unset,
        "argv": list(redaction.command(plan.argv)),
        "findings": [finding.json() for finding in plan.findings],
        "model": redaction.text(plan.request.model),
        "fit": asdict(plan.fit),
        **build_json(plan.build),
    }


def describe(gpus: Sequence[Gpu]) -> str:
    sizes = dict.fromkeys(gib(gpu.memory_bytes) if gpu.memory_bytes else "memory unknown" for gpu in gpus)
    return ", ".join([gpus[0].target, " or ".join(sizes), *(["integrated"] if gpus[0].integrated else [])])


def row(label: str, content: str, why: str = "") -> str:
    return f"{label:<7}{content}" + (click.style(f"  ({why})", dim=True) if why else "")


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    for finding in findings:
        label = click.style(f"{finding.severity}:", fg=COLOURS[finding.severity])
        yield f"{label} {redaction.printable(finding.message)}"
        if finding.fix:
            yield f"    {finding.fix}"


def fit_lines(fit: Fit) -> Iterator[str]:
    if fit.memory_bytes is not None:
        weights = f"{gib(fit.weights_bytes)} of weights" if fit.weights_bytes else "weights of unknown size"
        yield row("fit", f"{weights}, {gib(fit.memory_bytes)} of memory")
    if fit.support not in ("unknown", "refused"):
        kernels = "; ".join(f"{kernel} for {layers}" for kernel, layers in fit.kernels.items())
        yield row("kernel", fit.support, kernels or "by the table of models")


def progress(stage: str) -> None:
    click.echo(row("trial", stage), err=True)


def checking(text: str) -> None:
    click.echo(row("check", text), err=True)


def model_row(plan: Plan) -> str:
    fit = plan.fit
    facts = ", ".join(filter(None, [fit.family, fit.format, fit.dtype and f"computed in {fit.dtype}"]))
    return row("model", redaction.printable(redaction.text(plan.request.model)), facts)


def length_row(plan: Plan) -> str:
    if tokens := memory.named_length(plan.request):
        return row("length", f"a context of {tokens:,} tokens")
    about = f", about {plan.fit.context:,} tokens" if plan.fit.context else ""
    return row("length", f"the longest context that fits{about}")


def summary_lines(plan: Plan) -> Iterator[str]:
    if plan.fit.family or plan.fit.format or not has_error(plan.findings):
        yield model_row(plan)
    if gpus := plan.choice.gpus:
        yield row("gpus", f"{listing(gpu.index for gpu in gpus)}: {describe(gpus)}", plan.choice.why)
    elif not plan.build.gpu_targets:
        yield row("cpu", "no GPU is used", f"the target is cpu, from {plan.build.source}")
    if not has_error(plan.findings):
        yield length_row(plan)
    if plan.fit.format:
        yield from fit_lines(plan.fit)


def plan_lines(plan: Plan, is_brief: bool = False) -> Iterator[str]:
    """A brief plan leaves out what nearly every start gets."""
    yield from summary_lines(plan)
    if not has_error(plan.findings):
        for setting in plan.settings:
            if not (is_brief and ROUTINE.fullmatch(f"{setting.name}={setting.value}")):
                yield row("set", f"{setting.name}={redaction.text(setting.value)}", setting.why)
        if plan.unset:
            yield row("unset", " ".join(plan.unset), "that mask takes their place")
        for addition in plan.additions:
            if not (is_brief and ROUTINE.fullmatch("=".join(addition.words))):
                yield row("add", " ".join(addition.words), addition.why)
        if not is_brief:
            yield row("run", shlex.join(redaction.command(plan.argv)))
    yield from finding_lines(plan.findings)


def show(lines: Iterable[str], err: bool = False) -> None:
    click.echo("\n".join(lines).encode(errors="backslashreplace").decode(), err=err)


def show_json(content: Mapping[str, Any]) -> None:
    click.echo(json.dumps(content, indent=2))
