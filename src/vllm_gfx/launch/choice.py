"""Which GPUs an engine gets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vllm_gfx.findings import Finding, Severity
from vllm_gfx.launch import build as builds
from vllm_gfx.launch import diagnosis, masks, overrides
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import has_error, listing
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.overrides import Route
from vllm_gfx_hardware import kfd, targets
from vllm_gfx_hardware.kfd import Gpu


@dataclass(frozen=True)
class Demand:
    count: int | None = 1
    """None takes every GPU of the best kind, for a Ray cluster to share out."""
    places: tuple[int, ...] = ()
    """vLLM's --device-ids, which counts among the visible GPUs."""
    insist: bool = False


@dataclass(frozen=True)
class Choice:
    routes: tuple[Route, ...] = ()
    visible: tuple[Gpu, ...] = ()
    why: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(each.gpu for each in self.routes)

    @property
    def runs_as(self) -> str | None:
        return self.routes[0].runs_as if self.routes else None


def has_code(each: Route, build: Build) -> bool:
    """With the user's override or without it, so that a forgotten one is named and not worked around."""
    return bool({each.runs_as, overrides.own_route(each.gpu, build.targets).runs_as} & set(build.targets))


def build_for(target: str) -> str | None:
    return target if target in targets.table() else targets.chip(target).compatible


def not_built(host: Host, gpus: Sequence[Gpu], build: Build, severity: Severity) -> Iterator[Finding]:
    """An integrated GPU is given no advice where a card, even one that has no driver yet, would do better."""
    cards = [gpu.target for gpu in gpus if not gpu.integrated]
    cards += [card.target for card in host.absent if not targets.chip(card.target).integrated]
    has_better = severity == "warning" or any(map(build_for, cards))
    for name in dict.fromkeys(gpu.target for gpu in gpus):
        alike = [gpu for gpu in gpus if gpu.target == name]
        which = f"GPU {listing(gpu.index for gpu in alike)}"
        wanted = build_for(name)
        if alike[0].integrated and has_better:
            yield Finding(
                "target-not-built", "info", f"The build has no code for {name} ({which}, integrated)."
            )
        elif name == kfd.UNKNOWN:
            message = f"This kernel is too old to say which architecture {which} has."
            yield Finding("target-unknown", severity, message, "uname -r  # then install a newer kernel")
        elif wanted:
            message = f"The build has no code for {name} ({which}), only {listing(build.targets, most=20)}."
            yield Finding("target-not-built", severity, message, f"nix run .#serve-{wanted}")
        else:
            message = f"No build has code for {name} ({which}), and no override is safe on it."
            yield Finding("target-unsupported", severity, message, diagnosis.SERVE_CPU)


def gibibytes(each: Route) -> int:
    """Rounded, since cards of one kind differ by what their firmware keeps."""
    return round((each.gpu.memory_bytes or 0) / 2**30)


def best(routes: Sequence[Route], build: Build, count: int | None, keep_order: bool) -> list[Route]:
    """At most `count` GPUs of one kind. Of equals, the first wins."""
    kinds: dict[tuple[str, str], list[Route]] = {}
    is_joined = (count or 1) > 1
    ranked = sorted(routes, key=lambda each: (is_joined and each.gpu.lacks_atomics, -gibibytes(each)))
    for each in routes if keep_order else ranked:
        kinds.setdefault((each.gpu.target, each.runs_as), []).append(each)

    def merit(kind: list[Route]) -> tuple[int, ...]:
        first = kind[0]
        works = first.is_safe and first.runs_as in build.targets
        enough = min(len(kind), count or len(kind))
        return (not first.gpu.integrated, enough, works, keep_order or first.is_native)

    chosen = max(kinds.values(), key=merit, default=[])[:count]
    return [each for each in routes if each in chosen]


def reason(chosen: Sequence[Route], usable: Sequence[Route], seen: masks.Visibility) -> str:
    among = f" that {' and '.join(seen.masks)} leaves" if seen.masks else ""
    others = [each for each in usable if each not in chosen]
    if len(chosen) == len(seen.gpus):
        return f"{'the only GPU' if len(chosen) == 1 else 'every GPU'}{among}"
    if not others:
        return f"the build has code for no other GPU{among}"
    if all(each.gpu.integrated for each in others) and not chosen[0].gpu.integrated:
        return "discrete before integrated"
    order = f"first of those{among}" if among else "native code and most memory first"
    return f"the parallel sizes need {len(chosen)}; one architecture, {order}"


def shortage(chosen: Sequence[Route], count: int, host: Host, seen: masks.Visibility) -> Finding:
    have = listing(f"{gpu.index} ({gpu.target})" for gpu in seen.gpus)
    hidden = f" {' and '.join(seen.masks)} hides the rest." if len(seen.gpus) < len(host.gpus) else ""
    message = (
        f"The parallel sizes need {count} GPUs of one architecture here, and only {len(chosen)} can be used "
        f"together. Visible: GPU {have}.{hidden}"
    )
    # A tensor-parallel size must divide the model's heads, which a power of two nearly always does.
    tensor = 1 << len(chosen).bit_length() - 1
    stages = f"--pipeline-parallel-size {len(chosen)}, or " if tensor < len(chosen) else ""
    fix = f"# in place of those sizes, use {stages}--tensor-parallel-size {tensor}"
    return Finding("too-few-gpus", "error", message, fix)


def by_place(routes: Sequence[Route], places: Sequence[int]) -> tuple[list[Route], list[Finding]]:
    if max(places) >= len(routes):
        message = f"--device-ids names {max(places)}, and the visible GPUs are 0 to {len(routes) - 1}."
        return [], [Finding("device-ids", "error", message, "vllm-gfx doctor")]
    named = [routes[place] for place in places]
    if len({(each.gpu.target, each.runs_as) for each in named}) > 1:
        message = f"--device-ids mixes architectures: {listing(each.gpu.target for each in named)}."
        return [], [Finding("device-ids", "error", message, "vllm-gfx doctor")]
    return named, []


def choose(host: Host, build: Build, demand: Demand, environ: Mapping[str, str]) -> Choice:
    seen = masks.visible(host.gpus, environ)
    findings = [
        *diagnosis.presence(host),
        *diagnosis.access(host),
        *diagnosis.doorbells(host),
        *seen.findings,
    ]
    findings += overrides.of_variables(host, environ, demand.insist)
    routes = [overrides.route(gpu, build.targets, environ) for gpu in seen.gpus]
    if demand.places and routes:
        routes, problems = by_place(routes, demand.places)
        findings += problems
    usable = [each for each in routes if has_code(each, build)]
    chosen = best(usable, build, demand.count, keep_order=bool(seen.masks or demand.places))

    lacking = [each.gpu for each in routes if each not in usable]
    dropped = [overrides.route(gpu, build.targets, environ) for gpu in seen.dropped]
    lacking += [each.gpu for each in dropped if not each.inherited]
    findings += diagnosis.absent(host, has_code=bool(chosen))
    findings += not_built(host, lacking, build, "warning" if chosen else "error")
    findings += overrides.of_routes(dropped, build.targets, environ, "warning" if chosen else "error")
    findings += overrides.of_routes(chosen, build.targets, environ, "warning" if demand.insist else "error")
    spoilt = [each for each in usable if not each.is_safe or each.runs_as not in build.targets]
    if not has_error(findings):
        findings += overrides.of_routes(spoilt, build.targets, environ, "warning")
    if chosen and demand.count and len(chosen) < demand.count:
        findings.append(shortage(chosen, demand.count, host, seen))
    findings += diagnosis.strix_halo(host, [each.gpu for each in chosen])
    findings += builds.findings(build)
    if chosen and build.is_foreign and chosen[0].runs_as != host.gpus[0].target:
        message = (
            f"The engine will run {chosen[0].runs_as} code, but a vLLM without this project's patches takes "
            f"its architecture from the first GPU, {host.gpus[0].target}, whatever masks and overrides say."
        )
        fix = "# give its container only the render nodes of the GPUs that it should use"
        findings.append(Finding("foreign-architecture", "warning", message, fix))
    why = "" if not chosen else "named by --device-ids" if demand.places else reason(chosen, usable, seen)
    return Choice(tuple(chosen), seen.gpus, why, tuple(findings))
