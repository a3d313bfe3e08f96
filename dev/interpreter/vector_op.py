"""What a row of the vector ALU's tables holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Op:
    """`compute` takes a vector for each source, and gives one for each result.

    In a signature, "mask" is a scalar with a bit for each lane, "old" is the destination's value, and
    "halves" is two 16-bit numbers as a uint32.
    """

    signature: str
    compute: Callable[..., Any]
    saturates: bool = False  # An integer result can be clamped: `compute` is exact on int64 sources.
    keeps_other_half: bool = False  # Even on gfx9, a 16-bit result leaves the rest of its register.
