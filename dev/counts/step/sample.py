"""What a large launch costs, from a sample of its workgroups that runs on stand-ins for its arrays."""

import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dev import interpreter
from dev.interpreter.arguments import Argument
from dev.interpreter.lockstep import Array
from dev.interpreter.memory import bytes_of

WORKGROUPS = 32
COPIED_BYTES = 2**20  # Lengths, tables and choices of experts are smaller, and steer the kernel.
NO_RESERVE = 0x4000


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    read: float = 0
    instructions: float | None = None
    """None for code that the interpreter does not have."""
    linear_weights: int = 0
    """The size of the weights and scales that it takes, but for those of routed experts."""

    def __add__(self, other: "Cost") -> "Cost":
        counted = [each.instructions for each in (self, other) if each.instructions is not None]
        return Cost(
            self.launches + other.launches,
            self.read + other.read,
            sum(counted) if counted else None,
            self.linear_weights + other.linear_weights,
        )


def stand_in(array: Array) -> Array:
    """A copy, or zeros that take no memory. What a sample writes must not reach the engine."""
    data = bytes_of(array)
    if len(data) <= COPIED_BYTES:
        return data.copy()
    return np.frombuffer(
        mmap.mmap(-1, len(data), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE), np.uint8
    )


def spread(grid: Sequence[int]) -> slice:
    """Workgroups at even steps. The step shares no factor with the grid, or it would keep to a few columns."""
    total = math.prod(grid)
    step = next(n for n in range(max(1, total // WORKGROUPS), total + 2) if math.gcd(n, total) == 1)
    return slice(step // 2, total, step)


def cost(
    program: interpreter.Program,
    name: str,
    grid: Sequence[int],
    block: Sequence[int],
    arguments: Sequence[Argument],
    dynamic_lds: int,
) -> Cost:
    """The bytes read from an array are those that the lanes load, up to its size: a cache would serve the rest."""
    given = [stand_in(each) if isinstance(each, np.ndarray) else each for each in arguments]
    groups, total = spread(grid), math.prod(grid)
    counts = interpreter.launch(
        program, name, grid=grid, block=block, arguments=given, dynamic_lds=dynamic_lds, groups=groups
    )
    scale = total / len(range(total)[groups])
    read = sum(
        min(each.nbytes, counts.buffers[f"argument {index}"].read * scale)
        for index, each in enumerate(arguments)
        if isinstance(each, np.ndarray)
    )
    return Cost(1, read, counts.vector_instructions * scale)
