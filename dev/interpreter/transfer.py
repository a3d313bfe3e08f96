"""Moves data between VGPRs and memory, however the addresses were formed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dev.interpreter.lockstep import Array, Lanes, side_by_side
from dev.interpreter.memory import Piece
from dev.interpreter.operands import Operands, signed
from dev.interpreter.wave import Wave

Locator = Callable[[Wave], list[Piece]]


def loaded(wanted: Lanes, pieces: list[Piece], size: int) -> Array:
    """Each lane's bytes, along a third axis. A lane that is `wanted` and in no piece gets 0."""
    item = np.dtype(f"V{size}")
    items = np.zeros(wanted.on.shape, item)
    for region, lanes, offsets in pieces:
        found = region.load(lanes, offsets, size)
        items = found if lanes.count == wanted.count else lanes.choose(found, items)
    return items.view(np.uint8).reshape(*items.shape, size)


@dataclass(frozen=True)
class Format:
    """What one lane moves: `size` bytes, which lie `skip` bytes into its register."""

    size: int
    is_signed: bool = False
    skip: int = 0
    is_half: bool = False
    """A load fills 16 bits, and leaves the rest."""

    @property
    def registers(self) -> int:
        return -(-self.size // 4)

    def use(self, operands: Operands, text: str, *, write: bool = False, times: int = 1) -> int:
        """The first of the registers that are loaded or stored."""
        half = self.skip // 2 if self.is_half or (self.size < 4 and not write) else None
        return operands.use(text, self.registers * times, vector=True, write=write, half=half)

    def load(self, wave: Wave, first: int, pieces: list[Piece]) -> None:
        lanes, dtype = wave.enabled, f"{'i' if self.is_signed else 'u'}{min(self.size, 4)}"
        words = loaded(lanes, pieces, self.size).view(dtype)
        if self.is_half:
            shift, old = 8 * self.skip, wave.v[first]
            half = words[..., 0].astype(np.uint16).astype(np.uint32)
            wave.v[first] = lanes.choose(half << shift | old & 0xFFFF0000 >> shift, old)
            return
        for index in range(self.registers):
            wave.v[first + index] = lanes.choose(words[..., index].astype(np.uint32), wave.v[first + index])

    def store(self, wave: Wave, first: int, pieces: list[Piece]) -> None:
        for region, lanes, offsets in pieces:
            data = side_by_side(*wave.v[first : first + self.registers]).view(np.uint8)
            region.store(lanes, offsets, data[..., self.skip : self.skip + self.size])


HALF_LOADS = {"_d16": 0, "_d16_hi": 2}
"""How an opcode ends, and the bytes that it skips."""
# The new 32-bit value, from the old one and a lane's data.
Update = Callable[..., int]
UPDATES: dict[str, Update] = {
    "swap": lambda old, data: data,
    "add": lambda old, data: old + data,
    "sub": lambda old, data: old - data,
    "and": lambda old, data: old & data,
    "or": lambda old, data: old | data,
    "xor": lambda old, data: old ^ data,
    "umin": min,
    "umax": max,
    "smin": lambda old, data: min(signed(old, 32), signed(data, 32)),
    "smax": lambda old, data: max(signed(old, 32), signed(data, 32)),
    "cmpswap": lambda old, data, expected: data if old == expected else old,
}


def atomically(
    update: Update, wave: Wave, data: list[int], returned: int | None, pieces: list[Piece], width: int = 1
) -> None:
    """Update memory a lane at a time. Each value is `width` registers, and `returned` gets the old one."""
    for region, lanes, offsets in pieces:
        items, places = region.locate_to_write(lanes, offsets, 4 * width)
        region.traffic.read += 4 * width * lanes.count
        words, on = items.view(f"u{4 * width}"), np.broadcast_to(lanes.on, (lanes.waves, lanes.on.shape[1]))
        vectors = places, *(side_by_side(*wave.v[n : n + width]).view(words.dtype)[..., 0] for n in data)
        before = []
        for place, *values in zip(*(np.broadcast_to(v, on.shape)[on].tolist() for v in vectors), strict=True):
            before.append(words.item(place))
            words[place] = update(before[-1], *values) % (1 << 32 * width)
        for part, number in enumerate([] if returned is None else range(returned, returned + width)):
            result = np.broadcast_to(wave.v[number], on.shape).copy()
            result[on] = [old >> 32 * part & 0xFFFFFFFF for old in before]
            wave.v[number] = result
