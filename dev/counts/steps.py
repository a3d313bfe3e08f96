"""The steps that people run, on each card."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import groupby
from typing import Any

from dev.counts.step import DEFAULT_MODEL, DRAFT_YIELD, Case, Step
from dev.interpreter.timing import cards
from vllm_gfx import markdown

ROWS = (
    Case("gfx906"),
    Case("gfx906", fast=True),
    Case("gfx906", f"{DEFAULT_MODEL}-Q4_K_M", fast=True),
    Case("gfx1030", fast=True),
    Case("gfx1100", "Qwen3.5-27B", fast=True),
    Case("gfx1151", fast=True),
    Case("gfx1151", f"{DEFAULT_MODEL}-all-4-bit", fast=True),
    Case("gfx1201", "Qwen3.5-27B", fast=True),
)
COLUMNS: dict[str, dict[str, Any]] = {
    "one stream": {},
    "--drafts 2": {"drafts": 2},
    "--streams 8": {"streams": 8},
    "--prefill": {"prefill": True},
}
PREFILLED = "gfx906"  # A prefill takes the longest to estimate.


def cell(step: Step) -> str:
    bound, ms = next(iter(step.bounds.items()))
    return f"{step.tokens_a_second:,.0f} ({bound} {ms / step.ms:.0%})"


def rows(cases: Sequence[Case]) -> list[list[str]]:
    """Of one target, since a process can fake only one."""
    from dev.counts.step import engine

    found = []
    for case in cases:
        kinds = [each for each in COLUMNS.values() if case.target == PREFILLED or "prefill" not in each]
        steps = [engine.run(replace(case, **changes)) for changes in kinds]
        cells = [*map(cell, steps), *[""] * (len(COLUMNS) - len(steps))]
        sizes = (f"{each.count:,} / {each.megabytes:,.0f}" for each in steps[:2])
        model = f"{case.model}{' --fast' * case.fast}"
        found.append([f"{cards.of(case.target).name}, {case.target}", model, *cells, "; ".join(sizes)])
    return found


def text() -> str:
    found = []
    for _, cases in groupby(ROWS, lambda case: case.target):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            found += process.submit(rows, list(cases)).result()
    return markdown.joined(
        "A cell has the estimated tokens a second, and what takes the largest share of the time. Each stream has "
        f"{Case.context:,} tokens of context, top-k and top-p are on, and a step with two drafts is taken to give "
        f"{1 + 2 * DRAFT_YIELD:g} tokens.",
        markdown.table(["card", "model", *COLUMNS, "launches / MB read; with drafts"], found),
    )
