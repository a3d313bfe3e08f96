"""Values of waves that run in lockstep. What is the same in all of them is kept, and computed, once.

A scalar is an integer, or a list with one for each wave. A vector is an array with a column for each lane,
and either one row or a row for each wave. Neither is ever changed in place, so registers can share them.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Scalar = int | list[int]

LANE = np.arange(64)


def scalar_of(values: list[int]) -> Scalar:
    return values[0] if values.count(values[0]) == len(values) else values


def each(function: Callable[..., int], *values: Scalar) -> Scalar:
    """`function` of each wave's values."""
    if list not in map(type, values):
        return function(*values)
    return scalar_of(list(map(function, *(v if isinstance(v, list) else repeat(v) for v in values))))


def column(value: Scalar, dtype: type[np.generic]) -> Array:
    return np.array(value, dtype).reshape(-1, 1)


def spread(value: Scalar, dtype: type[np.generic], lanes: int) -> Array:
    """A scalar in every lane."""
    return column(value, dtype).repeat(lanes, axis=1)


def gather(values: Array, lanes: Array) -> Array:
    """For each of `lanes`, the value in that lane of its own wave."""
    if len(lanes) == 1:
        same: Array = values.take(lanes[0], axis=1)
        return same
    own: Array = values.take(lanes + np.arange(0, values.size, values.shape[1])[:, None])
    return own


def side_by_side(*vectors: Array) -> Array:
    """Each lane's values along a third axis, as they would lie in memory."""
    joined = np.empty((*max(vector.shape for vector in vectors), len(vectors)), vectors[0].dtype)
    for index, vector in enumerate(vectors):
        joined[..., index] = vector
    return joined


def bits_of(mask: Scalar, lanes: int) -> Array:
    """A mask as a vector of booleans."""
    packed = column(mask, np.uint64).view(np.uint8)
    return np.unpackbits(packed, axis=1, count=lanes, bitorder="little").view(bool)


def mask_of(bits: Array) -> Scalar:
    return scalar_of(np.packbits(bits, bitorder="little").view(f"u{bits.shape[1] // 8}").tolist())


class Lanes:
    """The lanes that take part in something, in `waves` waves."""

    def __init__(self, on: Array, waves: int) -> None:
        found = int(np.count_nonzero(on))
        self.on, self.waves = on, waves
        self.all, self.count = found == on.size, found * waves // len(on)

    def __and__(self, others: Array) -> "Lanes":
        return Lanes(self.on & others, self.waves)

    def choose(self, ours: Array, others: Array | int) -> Array:
        return ours if self.all else np.where(self.on, ours, others)

    def first(self, values: Array) -> tuple[int, int, int]:
        """The row and the number of the first lane, and its value."""
        row, lane = divmod(int(self.on.argmax()), self.on.shape[1])
        return row, lane, int(values[row % len(values), lane])


@lru_cache(maxsize=4096)
def same_lanes(mask: int, waves: int, lanes: int) -> Lanes:
    return Lanes(bits_of(mask, lanes), waves)


def lanes_of(mask: Scalar, waves: int, lanes: int) -> Lanes:
    return Lanes(bits_of(mask, lanes), waves) if isinstance(mask, list) else same_lanes(mask, waves, lanes)
