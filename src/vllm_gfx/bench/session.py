"""Runs a suite on one build, or on two in turn, and saves after every run so that it can resume."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_gfx.bench import builds, host, results, suite
from vllm_gfx.bench.measure import Limits, Measurement, now
from vllm_gfx.bench.results import Results, Run
from vllm_gfx.bench.schema import Invalid

START_AGAIN = "--fresh replaces it, and --output names another place"


@dataclass
class Side:
    """A build and its result file."""

    label: str
    argv: list[str]
    path: Path
    results: Results

    def runs(self, case: suite.Case) -> list[Run]:
        return next(each.runs for each in self.results.cases if each.name == case.name)

    def needs(self, case: suite.Case, repeat: int) -> bool:
        """A case that has failed is not repeated."""
        return len(self.runs(case)) <= repeat and all(run.error is None for run in self.runs(case))


def resumed(old: Results, new: Results) -> Results:
    """The old file's passed runs and its other cases, under the new file's cases."""
    finished = {case.name: [run for run in case.runs if run.error is None] for case in old.cases}
    if not any(finished.values()):
        return new
    for what, was, wanted in (("build", old.build, new.build), ("host", old.host, new.host)):
        if was != wanted:
            raise Invalid(f"it has results of another {what}")
    cases = {case.name: case for case in old.cases}
    for case in new.cases:
        if finished.get(case.name) and cases[case.name].settings != case.settings:
            raise Invalid(f"it has results of {case.name} with other settings")
        cases[case.name] = replace(case, runs=finished.get(case.name, []))
    return replace(new, cases=list(cases.values()))


def open_side(label: str, build: str | None, path: Path, cases: Sequence[suite.Case], fresh: bool) -> Side:
    old = results.load(path) if path.exists() and not fresh else None
    planned = [results.Case(case.name, case.settings(), []) for case in cases]
    new = Results(builds.describe(build), host.describe(), planned)
    try:
        return Side(label, builds.argv(build), path, resumed(old, new) if old else new)
    except Invalid as error:
        raise Invalid(f"{path}: {error}; {START_AGAIN}") from None


def require_tools(cases: Sequence[suite.Case]) -> None:
    if not shutil.which("vllm"):
        raise Invalid("the load needs `vllm` on PATH: use `nix develop`, or scripts/vllm-gfx without Nix")
    if any(case.entry.accuracy for case in cases) and not shutil.which("lm_eval"):
        raise Invalid("the suite measures accuracy, which needs `lm_eval` on PATH; see docs/benchmarks.md")


def schedule(
    sides: Sequence[Side], cases: Sequence[suite.Case], repeats: int
) -> list[tuple[Side, suite.Case, int]]:
    """A B, B A, A B for each case, so that a machine that drifts favours neither."""
    return [
        (side, case, repeat)
        for case in cases
        for repeat in range(repeats)
        for side in (sides[::-1] if repeat % 2 else sides)
        if side.needs(case, repeat)
    ]


def summary(run: Run) -> str:
    if run.error is not None or not run.speed:
        return f"FAILED: {run.error}"
    return f"TTFT {run.speed.ttft_ms:.1f} ms, decode {run.speed.decode_tokens_per_s:.1f} tokens/s"


async def run(
    sides: Sequence[Side],
    cases: Sequence[suite.Case],
    repeats: int,
    limits: Limits,
    say: Callable[[str], None],
) -> None:
    plan, whole = schedule(sides, cases, repeats), len(sides) * len(cases) * repeats
    if not plan:
        raise Invalid(f"{sides[0].path} is finished; more --repeats add to it, {START_AGAIN}")
    if len(plan) < whole:
        say(f"Resuming: {whole - len(plan)} of {whole} runs are done.")
        if not all(side.results.build.manifest for side in sides):
            say("With no manifest, a change to the build cannot be seen. If there was one, use --fresh.")
    for side in sides:
        side.path.parent.mkdir(parents=True, exist_ok=True)
        results.save(side.results, side.path)
        for case in cases:
            if reason := suite.unmet(case, side.results.build.manifest):
                say(f"{side.label}{case.name} will not start: {reason}")
            elif case.entry.requires and not side.results.build.manifest:
                say(f"{side.label}{case.name}: the build has no manifest, so `requires` is not checked")
    for number, (side, case, repeat) in enumerate(plan, whole - len(plan) + 1):
        if not side.needs(case, repeat):
            continue

        def progress(step: str, title: str = f"[{number}/{whole}] {side.label}{case.name}") -> None:
            say(f"{title}: {step}")

        logs = side.path.with_name(f"{side.path.stem}-logs") / case.name / str(repeat + 1)
        if reason := suite.unmet(case, side.results.build.manifest):
            done = Run(now(), error=f"not started: {reason}")
        else:
            unscored = not any(each.accuracy for each in side.runs(case))
            done = await Measurement(case, logs, limits, progress).run(side.argv, with_accuracy=unscored)
            progress(summary(done) + (f" (logs: {logs})" if done.error else ""))
        side.runs(case).append(done)
        results.save(side.results, side.path)
