"""Launches a kernel, to compute its result or to estimate its time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from dev.interpreter.arguments import Argument, Geometry
from dev.interpreter.dispatch import Counts, Dispatch
from dev.interpreter.lockstep import Array
from dev.interpreter.program import Program
from dev.interpreter.timing import estimate, sample

Size = int | Sequence[int]


@dataclass(frozen=True)
class Estimating:
    found: list[estimate.Estimate]
    workgroups: int
    computes: Callable[[str], bool]
    cache: Path | None


ESTIMATING: ContextVar[Estimating | None] = ContextVar("estimating", default=None)


@contextmanager
def estimating(
    *, workgroups: int = 32, computes: Callable[[str], bool] = lambda name: False, cache: Path | None = None
) -> Iterator[list[estimate.Estimate]]:
    """Each launch inside this adds an estimate to the list, from a sample of about so many `workgroups`.

    It leaves its arrays as they were, unless `computes` holds for its name. One whose result steers a later
    launch needs that. `cache` is a folder that keeps the samples.
    """
    token = ESTIMATING.set(asked := Estimating([], workgroups, computes, cache))
    try:
        yield asked.found
    finally:
        ESTIMATING.reset(token)


def three_dimensions(size: Size) -> tuple[int, ...]:
    sizes = (size,) if isinstance(size, int) else tuple(size)
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ValueError(f"{size} is not one to three positive sizes")
    return (*sizes, 1, 1)[:3]


def launch(
    program: Program,
    name: str,
    *,
    grid: Size,
    block: Size,
    arguments: Sequence[Argument],
    dynamic_lds: int = 0,
    groups: slice = slice(None),
    limit: int = 5_000_000,
    reachable: Sequence[Array] = (),
) -> Counts:
    """Run the kernel `name` on `grid` workgroups of `block` threads. It changes its arrays in place.

    `groups` picks some of the workgroups, numbered with x fastest, to count a large launch by a sample.
    A wave may run `limit` instructions.
    The arrays in `reachable` lie at their addresses in this process, for a kernel that reads pointers.
    """
    geometry = Geometry(three_dimensions(grid), three_dimensions(block), dynamic_lds)
    call = program, name, geometry, arguments, reachable
    if asked := ESTIMATING.get():
        taken = sample.take(*call, workgroups=asked.workgroups, limit=limit, cache=asked.cache)
        asked.found.append(estimate.of(program, name, geometry, taken))
        if not asked.computes(name):
            return taken.counts
    dispatch = Dispatch(*call)
    dispatch.run([geometry.place(number) for number in range(math.prod(geometry.grid))[groups]], limit)
    return dispatch.counts
