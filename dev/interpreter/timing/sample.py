"""What some of a launch's workgroups do, scaled up to all of them."""

import hashlib
import math
import os
import pickle
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from dev.interpreter.arguments import Argument, Geometry
from dev.interpreter.dispatch import Counts
from dev.interpreter.lockstep import Array
from dev.interpreter.program import Program
from dev.interpreter.timing.clock import TimedDispatch
from dev.interpreter.wave import Group

STEERING_BYTES = 2**18  # Lengths, tables and choices of experts are integers, and smaller than this.
IDLE_SHARE = 0.25  # A workgroup that runs less than this of the busiest one's instructions has no work.
BRIEF = 150  # A wave that ends within so many instructions may have found that it has none.
ENOUGH, MOST_WORKGROUPS = 24, 2048


@dataclass(frozen=True)
class Sample:
    counts: Counts
    """Of the sampled workgroups alone."""
    scale: float
    busy: dict[str, float]
    """Cycles by unit."""
    read: float
    written: float
    cache_bytes: float
    common_bytes: float
    """What the workgroups move through L2, and the part of that which all of them read."""
    working: float
    working_share: float
    """How many workgroups have work, and their share of the instructions."""
    longest: float
    total: float
    """The cycles of a workgroup that runs alone: the most, and their sum."""
    trips: int


def spread(geometry: Geometry, wanted: int) -> list[Group]:
    """A Latin hypercube: each axis is covered evenly, and no axis follows another."""
    if (total := math.prod(geometry.grid)) <= 2 * wanted:
        return list(map(geometry.place, range(total)))
    random = np.random.default_rng(0)
    along = [(random.permutation(wanted) + random.random(wanted)) * size // wanted for size in geometry.grid]
    return sorted({(int(x), int(y), int(z)) for x, y, z in zip(*along, strict=True)})


def run(start: Callable[[], TimedDispatch], workgroups: int, limit: int) -> Sample:
    """The sample grows while few of its workgroups have work, since the others cost little to run."""
    dispatch = start()
    total = math.prod(dispatch.geometry.grid)
    groups = spread(dispatch.geometry, workgroups)
    try:
        dispatch.run(groups, limit)
    finally:
        dispatch.log.undo()
    scale, busiest = total / len(groups), max(dispatch.work.values())
    working = [each for each in dispatch.work.values() if each >= IDLE_SHARE * busiest]
    is_brief = busiest * dispatch.program.chip.lanes < BRIEF * dispatch.threads
    if scale > 1 and workgroups < MOST_WORKGROUPS and (is_brief or len(working) < min(len(groups), ENOUGH)):
        return run(start, 4 * workgroups, limit)
    return Sample(
        dispatch.counts,
        scale,
        {unit: cycles * scale for unit, cycles in dispatch.busy.items()},
        read=sum(each.loaded.through_memory(scale) for each in dispatch.regions),
        written=sum(each.stored.through_memory(scale) for each in dispatch.regions),
        cache_bytes=scale * sum(each.loaded.moved + each.stored.moved for each in dispatch.regions),
        common_bytes=scale * dispatch.common_bytes,
        working=scale * len(working),
        working_share=sum(working) / dispatch.work.total(),
        longest=max(dispatch.reached.values()),
        total=scale * sum(dispatch.reached.values()),
        trips=dispatch.trips,
    )


@cache
def own_source() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).digest()


def described(array: Array) -> Iterator[bytes]:
    yield repr((array.shape, array.strides, array.dtype)).encode()
    if array.dtype.kind == "i" and array.itemsize >= 4 and array.nbytes <= STEERING_BYTES:
        yield array.tobytes()


def identity(arguments: Sequence[Argument], reachable: Sequence[Array]) -> Iterator[bytes]:
    """What the course of a launch is taken to depend on. An address is replaced by what lies there."""
    for each in arguments:
        if isinstance(each, np.ndarray):
            yield from described(each)
        elif isinstance(each, bytes) and len(each) % 8 == 0:
            for (word,) in struct.iter_unpack("<Q", each):
                found = (one for one in reachable if 0 <= word - one.ctypes.data < one.nbytes)
                array = next(found, None) if word >> 32 else None
                yield from [b"%d" % word] if array is None else described(array)
        else:
            yield repr(each).encode()


def take(
    program: Program,
    name: str,
    geometry: Geometry,
    arguments: Sequence[Argument],
    reachable: Sequence[Array],
    *,
    workgroups: int,
    limit: int,
    cache: Path | None,
) -> Sample:
    start = partial(TimedDispatch, program, name, geometry, arguments, reachable)
    if cache is None:
        return run(start, workgroups, limit)
    settings = repr((program.chip, program.kernel(name).descriptor.lds_bytes, geometry, workgroups)).encode()
    parts = own_source(), program.functions[name].code, settings, *identity(arguments, reachable)
    file = cache / hashlib.sha256(b"\0".join(parts)).hexdigest()
    if not file.exists():
        found = run(start, workgroups, limit)
        cache.mkdir(parents=True, exist_ok=True)
        (unfinished := file.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(found))
        unfinished.replace(file)
    kept: Sample = pickle.loads(file.read_bytes())
    return kept
