"""How global, flat, scratch and buffer instructions form their addresses."""

import numpy as np

from dev.interpreter.chip import Access
from dev.interpreter.faults import Unsupported
from dev.interpreter.lockstep import column, each
from dev.interpreter.memory import LDS_APERTURE, SCRATCH_APERTURE, Piece, whole
from dev.interpreter.operands import U32, U64, Operands
from dev.interpreter.transfer import Locator
from dev.interpreter.wave import Wave

# A buffer resource has its base in bits 0 to 47, stride and swizzle in 48 to 63, and size in 64 to 95.
BASE_BITS = 48
SWIZZLED = 0x8000
ADDS_LANE = 1 << 23
CHECKS_BYTES = 3 << 28  # On RDNA, the one way to check bounds that gfx9 has.
SCRATCH_RESOURCE = SWIZZLED << BASE_BITS | 0xFFFFFFFF << 64 | ADDS_LANE << 96
SCRATCH_WAVE_OFFSET = 1 << 20  # Where a wave is told that its scratch starts. A kernel must add it.


def flat(operands: Operands, address: str, size: int, access: Access) -> Locator:
    """It counts as an access to LDS too, but for one to scratch, which the compiler can know of."""
    operands.counts_on(access, in_order=operands.chip.generation >= 10)
    read, offset = operands.lanes(address, U64), operands.number("offset")

    def locate(wave: Wave) -> list[Piece]:
        apertures = {LDS_APERTURE: wave.lds, SCRATCH_APERTURE: wave.scratch}
        pieces = wave.memory.resolve(wave.enabled, read(wave).view(np.int64) + offset, apertures)
        if any(region is not wave.scratch for region, _, _ in pieces):
            wave.waits.issue((operands.chip.counters["lds"],), operands.writes, in_order=operands.in_order)
        return pieces

    return locate


def global_(operands: Operands, address: str, size: int, access: Access) -> Locator:
    operands.counts_on(access)
    scalar, offset = operands.take(), operands.number("offset")
    read = operands.lanes(address, U64 if scalar == "off" else U32)
    base = operands.column("0" if scalar == "off" else scalar, U64)

    def locate(wave: Wave) -> list[Piece]:
        start = base(wave).view(np.int64) + offset
        return wave.memory.resolve(wave.enabled, read(wave).astype(np.int64) + start)

    return locate


def scratch(operands: Operands, address: str, size: int, access: Access) -> Locator:
    operands.counts_on(access)
    own, shared = (operands.lanes("0" if text == "off" else text) for text in (address, operands.take()))
    offset = operands.number("offset")

    def locate(wave: Wave) -> list[Piece]:
        return whole(
            wave.scratch, wave.enabled, (own(wave) + shared(wave)).view(np.int32).astype(np.int64) + offset
        )

    return locate


def buffer(operands: Operands, address: str, size: int, access: Access) -> Locator:
    """Lanes past the resource's own size are left out: that is how Triton masks an access."""
    operands.counts_on(access)
    resource = operands.use(operands.take(), 4, vector=False)
    scalar, offset = operands.scalar(operands.take(), U32), operands.number("offset")
    read = operands.lanes(address if operands.flag("offen") else "0")

    def locate(wave: Wave) -> list[Piece]:
        low, high, records, flags = wave.s[resource : resource + 4]
        layout = each(lambda high, flags: high >> 16 | flags & ADDS_LANE, high, flags)
        starts = each(lambda low, high, more: (low | (high & 0xFFFF) << 32) + more, low, high, scalar(wave))
        start, offsets = column(starts, np.int64), (read(wave) + offset).astype(np.int64)
        if layout == SWIZZLED | ADDS_LANE:
            # The lanes' scratch is interleaved, so the scalar part counts a wave's bytes for each of theirs.
            return whole(wave.scratch, wave.enabled, offsets + (start - SCRATCH_WAVE_OFFSET) // wave.lanes)
        if layout:
            row = int(column(layout, np.bool_).argmax())
            raise Unsupported("a buffer resource with a stride or a swizzle", row)
        if operands.chip.generation >= 10 and each(lambda flags: ~flags & CHECKS_BYTES, flags):
            raise Unsupported("a buffer resource that does not check its bounds in bytes")
        limit = column(records, np.int64)
        inside = wave.enabled & (offsets < limit)
        if (straddling := inside & (offsets > limit - size)).count:
            row = straddling.first(offsets)[0]
            raise Unsupported("an access that straddles the end of its buffer resource", row)
        return wave.memory.resolve(inside, offsets + start)

    return locate
