"""Runs cases on one side, or on two in turn, and saves after every run so that it can resume."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from vllm_gfx.bench.results import Run
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.bench.store import START_AGAIN, Store

Say = Callable[[str], None]


@dataclass(frozen=True)
class Side:
    """A build or a running server, and its result file."""

    label: str
    store: Store
    measure: Callable[[str, int, Say], Awaitable[Run]]
    """Makes one run, given the case's name, the number of runs before it, and where to report progress."""


def schedule(sides: Sequence[Side], names: Sequence[str], repeats: int) -> list[tuple[Side, str, int]]:
    """A B, B A, A B for each case, so that a machine that drifts favours neither."""
    return [
        (side, name, repeat)
        for name in names
        for repeat in range(repeats)
        for side in (sides[::-1] if repeat % 2 else sides)
        if side.store.needs(name, repeat)
    ]


def summary(run: Run) -> str:
    if run.error is not None or not run.speed:
        return f"FAILED: {run.error}"
    return f"TTFT {run.speed.ttft_ms:.1f} ms, decode {run.speed.decode_tokens_per_s:.1f} tokens/s"


async def run(sides: Sequence[Side], names: Sequence[str], repeats: int, say: Say) -> None:
    plan, whole = schedule(sides, names, repeats), len(sides) * len(names) * repeats
    if not plan:
        raise Invalid(f"{sides[0].store.path} is finished; more --repeats add to it, {START_AGAIN}")
    if len(plan) < whole:
        say(f"Resuming: {whole - len(plan)} of {whole} runs are done.")
        if not all(side.store.results.build.manifest for side in sides):
            say("With no manifest, a change to the build cannot be seen. If there was one, use --fresh.")
    with contextlib.ExitStack() as files:
        for side in sides:
            files.enter_context(side.store.writing(say))
        for number, (side, name, repeat) in enumerate(plan, whole - len(plan) + 1):

            def progress(step: str, title: str = f"[{number}/{whole}] {side.label}{name}") -> None:
                say(f"{title}: {step}")

            if side.store.needs(name, repeat):
                side.store.add(name, done := await side.measure(name, repeat, progress))
                progress(summary(done))
