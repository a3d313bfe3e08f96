"""The state of one wavefront."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wave64.memory import POISON, AddressSpace, Array, Region
from wave64.registers import EXEC
from wave64.waits import Waits

LANE = np.arange(64)


@lru_cache(maxsize=4096)
def lanes_of(mask: int) -> Array:
    """A 64-bit mask as 64 booleans."""
    lanes = np.unpackbits(np.frombuffer(mask.to_bytes(8, "little"), np.uint8), bitorder="little").view(bool)
    lanes.flags.writeable = False
    return lanes


def mask_of(lanes: Array) -> int:
    return int.from_bytes(np.packbits(lanes, bitorder="little").tobytes(), "little")


class Wave:
    def __init__(self, pc: int, vgprs: int, memory: AddressSpace, lds: Region, scratch: Region) -> None:
        self.pc = pc
        self.s = [POISON] * 128
        self.v = np.full((vgprs, 64), POISON, np.uint32)
        self.scc = False
        self.memory, self.lds, self.scratch = memory, lds, scratch
        self.flat = memory.with_apertures(lds, scratch)
        self.waits = Waits()
        self.paused = False  # At a barrier, or ended.
        self.ended = False
        self.set_exec(0)

    def pair(self, first: int) -> int:
        return self.s[first] | self.s[first + 1] << 32

    def set_scalars(self, first: int, count: int, value: int) -> None:
        for offset in range(count):
            self.s[first + offset] = value >> 32 * offset & 0xFFFFFFFF
        if first + count > EXEC:
            self.enabled = lanes_of(self.pair(EXEC))
            self.active = LANE[self.enabled]

    def set_exec(self, mask: int) -> None:
        self.set_scalars(EXEC, 2, mask)


Action = Callable[[Wave], None]
