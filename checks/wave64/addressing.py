"""How global, flat and buffer instructions form their addresses."""

import numpy as np

from wave64.faults import Unsupported
from wave64.memory import Array, Piece
from wave64.operands import U32, U64, Operands
from wave64.transfer import Locator
from wave64.wave import Wave

# A buffer resource has its base in bits 0 to 47, stride and swizzle in 48 to 63, and size in 64 to 95.
BASE_BITS = 48
SWIZZLED = 0x8000
ADDS_LANE = 1 << 23
SCRATCH_RESOURCE = SWIZZLED << BASE_BITS | 0xFFFFFFFF << 64 | ADDS_LANE << 96
SCRATCH_WAVE_OFFSET = 1 << 20  # Where a wave is told that its scratch starts. A kernel must add it.


def flat(operands: Operands, address: str, size: int) -> Locator:
    operands.counts_on("vmcnt", "lgkmcnt", in_order=False)
    read, offset = operands.lanes(address, U64), operands.number("offset")
    return lambda wave: wave.flat.resolve(wave.active, read(wave)[wave.active].view(np.int64) + offset)


def global_(operands: Operands, address: str, size: int) -> Locator:
    operands.counts_on("vmcnt")
    scalar, offset = operands.take(), operands.number("offset")
    read = operands.lanes(address, U64 if scalar == "off" else U32)
    base = operands.scalar("0" if scalar == "off" else scalar, U64)

    def locate(wave: Wave) -> list[Piece]:
        addresses = read(wave)[wave.active].astype(np.uint64) + base(wave)
        return wave.memory.resolve(wave.active, addresses.view(np.int64) + offset)

    return locate


def in_scratch(wave: Wave, start: int, offsets: Array) -> list[Piece]:
    """The lanes' scratch is interleaved, so an address's scalar part counts 64 bytes for each of theirs."""
    offsets = offsets + (start - SCRATCH_WAVE_OFFSET) // 64
    return [(wave.scratch, wave.active, offsets)] if len(offsets) else []


def buffer(operands: Operands, address: str, size: int) -> Locator:
    """Lanes past the resource's own size are left out: that is how Triton masks an access."""
    operands.counts_on("vmcnt")
    resource = operands.use(operands.take(), 4, vector=False)
    scalar, offset = operands.scalar(operands.take(), U32), operands.number("offset")
    read = operands.lanes(address if operands.flag("offen") else "0")

    def locate(wave: Wave) -> list[Piece]:
        layout, base = divmod(wave.pair(resource), 1 << BASE_BITS)
        limit, adds_lane = wave.s[resource + 2], wave.s[resource + 3] & ADDS_LANE
        start, offsets = base + scalar(wave), (read(wave)[wave.active] + offset).astype(np.int64)
        if layout == SWIZZLED and adds_lane:
            return in_scratch(wave, start, offsets)
        if layout or adds_lane:
            raise Unsupported("a buffer resource with a stride or a swizzle")
        inside = offsets < limit
        if (offsets[inside] + size > limit).any():
            raise Unsupported("an access that straddles the end of its buffer resource")
        return wave.memory.resolve(wave.active[inside], offsets[inside] + start)

    return locate
