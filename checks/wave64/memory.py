"""Bounds-checked memory that counts the bytes it moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from wave64.faults import OutOfBounds

Array = NDArray[Any]

POISON = 0x7FC17FC1  # What was never written reads as NaN in fp32, fp16 and bf16.
SLOT_BITS = 40  # Regions lie a TiB apart, so that no overrun of one reaches another.
LDS_APERTURE = 1 << 48
SCRATCH_APERTURE = 2 << 48
START_IN_SLOT = (1 << 32) - 256  # Regions straddle a 4 GiB line, so that a lost carry shows.


@dataclass
class Traffic:
    """Bytes moved, summed over the active lanes."""

    read: int = 0
    written: int = 0


def poisoned(size: int) -> Array:
    return np.full(-(-size // 4), POISON, np.uint32).view(np.uint8)[:size]


def bytes_of(array: Array) -> Array:
    """The memory from an array's first element to its last, shared with it."""
    if array.size == 0:
        return np.empty(0, np.uint8)
    if any(stride < 0 for stride in array.strides):
        raise ValueError("an array with a negative stride cannot be a kernel's buffer")
    low, high = byte_bounds(array)
    first = as_strided(array, (1,), (array.itemsize,)).view(np.uint8)
    return as_strided(first, (high - low,), (1,))


class Region:
    """A run of bytes. If it is `private`, each lane has its own 64th of them."""

    def __init__(self, name: str, data: Array, traffic: Traffic, *, private: bool = False) -> None:
        self.name, self.data, self.traffic, self.private = name, data, traffic, private
        self.size = len(data) // 64 if private else len(data)

    def locate(self, lanes: Array, offsets: Array, size: int) -> tuple[Array, Array]:
        """A view with one item of `size` bytes at every byte, and each lane's place in it."""
        if int(offsets.view(np.uint64).max()) + size > self.size:
            worst = np.argmax((offsets < 0) | (offsets > self.size - size))
            raise OutOfBounds(
                f"lane {lanes[worst]} accesses {size} bytes at offset {offsets[worst]}"
                f" of {self.name}, which has {self.size}"
            )
        items: Array = np.ndarray((len(self.data) - size + 1,), f"V{size}", self.data, strides=(1,))
        return items, offsets + lanes * self.size if self.private else offsets

    def load(self, lanes: Array, offsets: Array, size: int) -> Array:
        """A row of bytes for each lane."""
        items, places = self.locate(lanes, offsets, size)
        self.traffic.read += size * len(lanes)
        rows: Array = items[places].view(np.uint8).reshape(-1, size)
        return rows

    def store(self, lanes: Array, offsets: Array, rows: Array) -> None:
        items, places = self.locate(lanes, offsets, rows.shape[1])
        if not self.data.flags.writeable:
            raise OutOfBounds(f"lane {lanes[0]} writes to {self.name}, which is read-only")
        self.traffic.written += rows.size
        items[places] = np.ascontiguousarray(rows).view(items.dtype)[:, 0]


# A region, the lanes that access it, and the offset of each. No piece is empty.
Piece = tuple[Region, Array, Array]


class AddressSpace:
    """Regions by their 64-bit addresses."""

    def __init__(self) -> None:
        self.slots: dict[int, tuple[int, Region]] = {}
        self.at_host_addresses: dict[int, Region] = {}

    def place(self, region: Region, address: int) -> None:
        self.slots[address >> SLOT_BITS] = address, region

    def add(self, region: Region) -> int:
        address = (len(self.slots) + 1 << SLOT_BITS) + START_IN_SLOT
        self.place(region, address)
        return address

    def with_apertures(self, lds: Region, scratch: Region) -> "AddressSpace":
        """What one wave's flat instructions see."""
        flat = AddressSpace()
        flat.slots.update(self.slots)
        flat.at_host_addresses = self.at_host_addresses
        flat.place(lds, LDS_APERTURE)
        flat.place(scratch, SCRATCH_APERTURE)
        return flat

    def resolve(self, lanes: Array, addresses: Array) -> list[Piece]:
        if not len(lanes):
            return []
        slots = addresses >> SLOT_BITS
        if int(slots[0]) in self.slots:
            start, region = self.slots[int(slots[0])]
            same = slots == slots[0]
        else:
            for start, region in self.at_host_addresses.items():
                same = (addresses >= start) & (addresses < start + region.size)
                if same[0]:
                    break
            else:
                raise OutOfBounds(f"lane {lanes[0]} accesses {int(addresses[0]):#x}, which is in no buffer")
        if same.all():
            return [(region, lanes, addresses - start)]
        return [(region, lanes[same], addresses[same] - start), *self.resolve(lanes[~same], addresses[~same])]
