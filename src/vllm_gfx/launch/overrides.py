"""HSA_OVERRIDE_GFX_VERSION: judging the ones that we inherit, and choosing our own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vllm_gfx.launch.findings import Finding, Setting, Severity, listing
from vllm_gfx.launch.host import Gpu, Host, target_name
from vllm_gfx_hardware import targets

PLAIN = "HSA_OVERRIDE_GFX_VERSION"
INSIST = "--allow-unsafe-override"
VERSION = re.compile(r"\.".join([r"\s*\+?0*(\d{1,3})"] * 3), re.ASCII)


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


def parse(value: str) -> str | None:
    """The target that a value names, or None where the runtime would refuse it."""
    if not (match := VERSION.fullmatch(value)):
        return None
    major, minor, stepping = map(int, match.groups())
    if major > 63 or minor > 255 or stepping > 255:
        return None
    # Only one hexadecimal digit each makes a name: 9.0.16 is not gfx9010, and 1.16.0 is not gfx1100.
    return target_name(major, minor, stepping) if max(minor, stepping) < 16 else f"{major}.{minor}.{stepping}"


def version(target: str) -> str:
    return f"{target[3:-2]}.{int(target[-2], 16)}.{int(target[-1], 16)}"


def per_node(gpu: Gpu) -> str:
    return f"{PLAIN}_{gpu.runtime_node}"


def inherited(environ: Mapping[str, str]) -> list[str]:
    return sorted(name for name in environ if re.fullmatch(rf"{PLAIN}(_[0-9]+)?", name))


def own_route(gpu: Gpu, built: Sequence[str]) -> Route:
    """Native code where there is some, and otherwise a compatible target's."""
    compatible = targets.chip(gpu.target).compatible
    return Route(
        gpu, compatible if compatible and compatible in built and gpu.target not in built else gpu.target
    )


def route(gpu: Gpu, built: Sequence[str], environ: Mapping[str, str]) -> Route:
    name = next((name for name in (per_node(gpu), PLAIN) if name in environ), None)
    if name is None:
        return own_route(gpu, built)
    return Route(gpu, parse(environ[name]) or own_route(gpu, built).runs_as, name)


def settings(host: Host, routes: Sequence[Route]) -> Iterator[Setting]:
    is_alone = len(host.gpus) == 1 and not host.unreadable_nodes
    for each in routes:
        if not each.is_native and not each.inherited:
            why = f"the build has no {each.gpu.target} code, and that chip runs {each.runs_as}'s"
            yield Setting(PLAIN if is_alone else per_node(each.gpu), version(each.runs_as), why)


def of_variables(host: Host, environ: Mapping[str, str], insist: bool) -> Iterator[Finding]:
    """What is wrong with an inherited override, whichever GPU is chosen."""
    nodes = [per_node(gpu) for gpu in host.gpus]
    for name in inherited(environ):
        if parse(environ[name]) is None:
            problem = "malformed" if environ[name] else "empty"
            message = (
                f"{name}={environ[name]!r} is {problem}, and the runtime finds no GPU that it applies to. "
                "A value is three decimal numbers, such as 9.0.10 for gfx90a."
            )
            yield Finding(f"override-{problem}", "warning" if insist else "error", message, f"unset {name}")
        elif nodes and name not in (PLAIN, *nodes):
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
        if name and parse(environ[name]) is None:
            continue
        label = f"{name}={environ[name].strip()} labels {chip.name} as {each.runs_as}" if name else ""
        advice = f" To insist, pass {INSIST}." if harm == "error" else ""
        if name and not each.is_safe:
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
