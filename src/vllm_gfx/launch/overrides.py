"""HSA_OVERRIDE_GFX_VERSION: judging the ones that we inherit, and choosing our own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vllm_gfx import redaction
from vllm_gfx.findings import Finding, Severity
from vllm_gfx.launch.findings import Setting, listing
from vllm_gfx.launch.host import Host
from vllm_gfx_hardware import runtime, targets
from vllm_gfx_hardware.kfd import Gpu
from vllm_gfx_hardware.runtime import NO_OVERRIDE, OVERRIDE, parse_version, per_node

INSIST = "--allow-unsafe-override"


@dataclass(frozen=True)
class Route:
    """The code that one GPU would run."""

    gpu: Gpu
    runs_as: str
    inherited: str | None = None
    """The user's variable that applies to this GPU."""

    @property
    def is_native(self) -> bool:
        return self.runs_as == self.gpu.target

    @property
    def is_safe(self) -> bool:
        return self.is_native or self.runs_as == targets.chip(self.gpu.target).compatible


def inherited(environ: Mapping[str, str]) -> list[str]:
    return sorted(name for name in environ if re.fullmatch(rf"{OVERRIDE}(_[0-9]+)?", name))


def own_route(gpu: Gpu, built: Sequence[str]) -> Route:
    """Native code where there is some, and otherwise a compatible target's."""
    compatible = targets.chip(gpu.target).compatible
    return Route(
        gpu, compatible if compatible and compatible in built and gpu.target not in built else gpu.target
    )


def route(gpu: Gpu, built: Sequence[str], environ: Mapping[str, str]) -> Route:
    name = runtime.override_name(gpu, environ)
    if name is None or parse_version(environ[name]) == NO_OVERRIDE:
        return own_route(gpu, built)
    return Route(gpu, parse_version(environ[name]) or own_route(gpu, built).runs_as, name)


def settings(host: Host, routes: Sequence[Route], environ: Mapping[str, str]) -> Iterator[Setting]:
    is_alone = len(host.gpus) == 1 and not host.unreadable_nodes and not inherited(environ)
    for each in routes:
        if not each.is_native and not each.inherited:
            why = f"the build has no {each.gpu.target} code, and that chip runs {each.runs_as}'s"
            yield Setting(OVERRIDE if is_alone else per_node(each.gpu), runtime.version(each.runs_as), why)


def of_variables(host: Host, environ: Mapping[str, str], insist: bool) -> Iterator[Finding]:
    """What is wrong with an inherited override, whichever GPU is chosen."""
    nodes = [per_node(gpu) for gpu in host.gpus]
    for name in inherited(environ):
        if parse_version(environ[name]) is None:
            problem = "malformed" if environ[name] else "empty"
            message = (
                f"{name}={redaction.word(environ[name])!r} is {problem}, and the runtime then finds no GPU. "
                "A value is three decimal numbers, such as 9.0.10 for gfx90a."
            )
            yield Finding(f"override-{problem}", "warning" if insist else "error", message, f"unset {name}")
        elif nodes and name not in (OVERRIDE, *nodes):
            message = (
                f"{name} applies to no GPU. The suffix is the runtime's node number, which counts CPU nodes: "
                f"here {listing(gpu.runtime_node for gpu in host.gpus)}."
            )
            yield Finding("override-unused", "warning", message, f"unset {name}")


def of_routes(
    routes: Sequence[Route], built: Sequence[str], environ: Mapping[str, str], harm: Severity
) -> Iterator[Finding]:
    """What an override does to these GPUs. Damage has the severity `harm`."""
    for each in routes:
        chip, name = targets.chip(each.gpu.target), each.inherited
        if name and parse_version(environ[name]) is None:
            continue
        label = f"{name}={environ[name].strip()} labels {chip.name} as {each.runs_as}" if name else ""
        advice = f" To insist, pass {INSIST}." if harm == "error" else ""
        if name and not runtime.is_known(each.runs_as):
            message = f"{label}, which the runtime does not know, so it drops that GPU."
            yield Finding("override-unknown", harm, message, f"unset {name}")
        elif name and not each.is_safe:
            message = f"{label}, whose code is not safe on it: expect memory faults or wrong answers.{advice}"
            yield Finding("override-unsafe", harm, message, f"unset {name}")
        elif name and each.runs_as not in built:
            message = f"{label}, which this build has no code for.{advice}"
            yield Finding("override-not-built", harm, message, f"unset {name}")
        elif not each.is_native and chip.compatibility != "safe":
            message = f"{chip.name} will run {each.runs_as}'s code, which is probably safe but not certainly."
            fix = f"nix run .#serve-{chip.name}" if chip.name in targets.table() else "vllm-gfx smoke"
            yield Finding("override-probable", "warning", message, fix)
        elif name:
            message = f"{label}, which is harmless, so it stays. The launcher does not need it."
            yield Finding("override-kept", "info", message, f"unset {name}")
