"""The cycles that an instruction takes of each unit, by the rates in AMD's manuals."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dev.interpreter.chip import Chip
from dev.interpreter.lockstep import Array

QUARTER_RATE = re.compile(r"v_(mul_lo_u32|mul_hi_[ui]32|mad_[ui]64|rcp|rsq|sqrt|exp|log|sin|cos)")
MATRIX = re.compile(r"v_(wmma|swmmac)_\w+?_(\d+)x(\d+)x(\d+)_(?:bf|fp|f|iu)(\d+)")
# A SIMD's multiply-adds in a cycle, by the generation and the bits of an element.
MATRIX_RATES = {11: {16: 128, 8: 128, 4: 256}, 12: {16: 256, 8: 512, 4: 1024}}
HINTS = ("s_delay_alu", "s_clause", "s_wait_alu")
BANKS = 32
# LDS serves eight lanes of a 16-byte access at once. These are the first two such sets, and the rest follow them.
WIDE_ORDER = np.array([0, 1, 2, 3, 20, 21, 22, 23, 4, 5, 6, 7, 16, 17, 18, 19])


@dataclass(frozen=True)
class Core:
    vector: int
    """A wave's instruction takes its SIMD for so many cycles, and a scalar one takes the scalar unit as long."""
    issue: float
    """From one of a wave's instructions to its next. On RDNA, that allows for some that depend on the last."""
    line: int
    """The bytes of a cache line. A compute unit moves one in a cycle."""
    lds_latency: int
    scalar_latency: int = 50
    """When it hits the scalar cache."""
    near_latency: int = 120
    """Of a vector access that hits the compute unit's cache."""
    far_latency: int = 250
    """Of a load that hits L2."""
    near_bytes: int = 16384
    """The least that its own caches hold, for vector loads and for scalar ones."""
    scalar_bytes: int = 16
    """What the scalar cache gives a compute unit in a cycle."""


def core(chip: Chip) -> Core:
    return Core(4, 4, 64, 64) if chip.generation == 9 else Core(1, 1.5, 128, 40)


def vector(opcode: str, chip: Chip) -> float:
    if found := MATRIX.match(opcode):
        *shape, bits = map(int, found.groups()[1:])
        return math.prod(shape) / MATRIX_RATES[chip.generation][bits] / (2 if found[1] == "swmmac" else 1)
    return core(chip).vector * (4 if QUARTER_RATE.match(opcode) else 1)


def lds(on: Array, offsets: Array, size: int) -> tuple[int, int]:
    """The cycles of one wave's access, and what they would be if no two lanes met in a bank."""
    words = offsets // 4
    return passes(np.where(on, words - words[on].min(), -1).astype(np.int32).tobytes(), -(-size // 4))


@lru_cache(maxsize=4096)
def passes(packed: bytes, width: int) -> tuple[int, int]:
    """Chips differ in which lanes of a wide access they serve together, so the kinder order is taken."""
    words, together = np.frombuffer(packed, np.int32), BANKS // (4 if width == 3 else width)

    def cycles(ordered: Array) -> int:
        sets = (
            {first + each for first in lanes if first >= 0 for each in range(width)}
            for lanes in ordered.reshape(-1, together).tolist()
        )
        return sum(max(Counter(word % BANKS for word in each).values(), default=1) for each in sets)

    orders = [words]
    if width > 2:
        orders.append(words.reshape(-1, 32)[:, [*WIDE_ORDER, *WIDE_ORDER + 8]])
    return min(map(cycles, orders)), len(words) // together
