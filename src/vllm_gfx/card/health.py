"""What `doctor` shows of each card: its checks with this driver and this build, and its tuning."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vllm_gfx import redaction
from vllm_gfx.card import check, identity, planning, result, worker
from vllm_gfx.findings import Finding
from vllm_gfx.launch import overrides, report
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import listing
from vllm_gfx.launch.host import Host
from vllm_gfx_hardware.kfd import Gpu


@dataclass(frozen=True)
class Health:
    gpu: int
    checks: Mapping[Path, result.Result]
    """By its report. A service may have other variables than this shell, and so a check of its own."""
    choices: int
    notes: Sequence[Finding]

    def findings(self) -> Iterator[Finding]:
        every = [
            each for path, found in self.checks.items() for each in result.findings(found, self.gpu, path)
        ]
        for each in (*every, *self.notes):  # A path can name the user.
            yield replace(each, message=redaction.anonymous(each.message), fix=redaction.anonymous(each.fix))

    def lines(self) -> Iterator[str]:
        for path, found in self.checks.items():
            passed = f"{len(found.having('passed'))} of {len(found.outcomes)} kinds of layer pass"
            yield report.row(
                "check", f"{passed}, with {' '.join(found.off) or 'the default kernels'}", where(path)
            )
        if not self.checks:
            yield report.row("check", "not yet with this driver and this build", "--check-card runs it")
        yield report.row(
            "tuning", f"{self.choices} choices" if self.choices else "none", "by `vllm-gfx tune`"
        )

    def json(self) -> dict[str, Any]:
        checks = [
            {
                "ok": found.is_clean,
                "report": where(path),
                **asdict(result.shareable(found)),
            }
            for path, found in self.checks.items()
        ]
        return {"gpu": self.gpu, "checks": checks, "tuned_choices": self.choices}


def where(path: Path) -> str:
    return redaction.anonymous(str(path))


def anew(own: check.Check) -> result.Result:
    """A server with another build or other variables has a result of its own. One with a failure is dropped too."""
    if (found := own.result(is_fresh=True)).is_whole:
        for path in check.kept(own.card):
            if path != own.file and (other := result.read(path)) and not other.is_clean:
                with contextlib.suppress(OSError):
                    path.unlink()
    return found


def stops(own: check.Check, shown: Iterable[result.Result]) -> Iterator[Finding]:
    """Those that no start has dealt with yet."""
    known = {each.part for found in shown for each in found.attempts if each.outcome == result.DOWN}
    if parts := sorted({each.part for each in own.journal.failures()} - known):
        message = (
            f"The machine or GPU {own.card.gpu.index} stopped during the check of {listing(parts)}. "
            "The next start uses other kernels for them."
        )
        yield Finding("card-stopped", "warning", message, f"{result.AGAIN}  # runs them again")


def of(
    gpus: Sequence[Gpu],
    machine: Host,
    built: Build,
    root: Path,
    environ: Mapping[str, str],
    progress: Callable[[str], object] | None,
) -> list[Health]:
    """With `progress`, each card is checked anew."""
    engine, found = worker.engine(built, environ), []
    for route in (overrides.route(gpu, built.targets, environ) for gpu in gpus):
        if engine and route.runs_as in built.targets:
            card = identity.card(route, machine, built, root, environ)
            own = check.Check(card, built, engine, progress)
            if progress:
                checks = {own.report: anew(own)}
            else:
                results = {
                    path.with_suffix(".md"): result.read(path) for path in check.kept(card, engine.key)
                }
                checks = {path: each for path, each in results.items() if each}
            tuned, notes = planning.stored(card)
            notes += [*own.findings(), *stops(own, checks.values())]
            count = len(tuned.values) + sum(each.is_set for each in tuned.switches.values()) if tuned else 0
            found.append(Health(route.gpu.index, checks, count, notes))
    return found
