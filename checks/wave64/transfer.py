"""Moves data between VGPRs and memory, however the addresses were formed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wave64.memory import Piece
from wave64.operands import signed
from wave64.wave import Wave

Locator = Callable[[Wave], list[Piece]]


@dataclass(frozen=True)
class Format:
    """What one lane moves: `size` bytes, which a store takes from `skip` bytes into its register."""

    size: int
    is_signed: bool = False
    skip: int = 0

    @property
    def registers(self) -> int:
        return -(-self.size // 4)

    def load(self, wave: Wave, first: int, pieces: list[Piece]) -> None:
        dtype = f"{'i' if self.is_signed else 'u'}{min(self.size, 4)}"
        for region, lanes, offsets in pieces:
            wave.v[first : first + self.registers, lanes] = (
                region.load(lanes, offsets, self.size).view(dtype).T
            )

    def store(self, wave: Wave, first: int, pieces: list[Piece]) -> None:
        for region, lanes, offsets in pieces:
            rows = wave.v[first : first + self.registers, lanes].T.copy().view(np.uint8)
            region.store(lanes, offsets, rows[:, self.skip : self.skip + self.size])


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
    update: Update, wave: Wave, data: list[int], returned: int | None, pieces: list[Piece]
) -> None:
    """Update memory a lane at a time from the registers `data`; `returned` gets the old values."""
    for region, lanes, offsets in pieces:
        for index, lane in enumerate(lanes):
            place = lanes[index : index + 1], offsets[index : index + 1]
            old = region.load(*place, 4).view(np.uint32).item()
            new = update(old, *wave.v[data, lane].tolist()) & 0xFFFFFFFF
            region.store(*place, np.array([[new]], np.uint32).view(np.uint8))
            if returned is not None:
                wave.v[returned, lane] = old
