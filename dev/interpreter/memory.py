"""Bounds-checked memory that counts the bytes it moves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from dev.interpreter.faults import OutOfBounds
from dev.interpreter.lockstep import Array as Array
from dev.interpreter.lockstep import Lanes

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


def bytes_of(array: Array) -> Array:
    """The memory from an array's first element to its last, shared with it."""
    if array.size == 0:
        return np.empty(0, np.uint8)
    if any(stride < 0 for stride in array.strides):
        raise ValueError("an array with a negative stride cannot be a kernel's buffer")
    low, high = byte_bounds(array)
    first = as_strided(array, (1,), (array.itemsize,)).view(np.uint8)
    return as_strided(first, (high - low,), (1,))


@dataclass(frozen=True)
class Region:
    """A run of `size` bytes. If each workgroup or lane has its own, they lie at `starts` in `data`."""

    name: str
    data: Array
    traffic: Traffic
    size: int
    starts: Array | None = None

    @staticmethod
    def shared(name: str, data: Array, traffic: Traffic) -> "Region":
        return Region(name, data, traffic, len(data))

    @staticmethod
    def private(name: str, size: int, traffic: Traffic, rows: int, columns: int) -> "Region":
        words = -(-size // 4)
        data = np.full(rows * columns * words, POISON, np.uint32).view(np.uint8)
        return Region(name, data, traffic, size, 4 * words * np.arange(rows * columns).reshape(rows, columns))

    def part(self, rows: Array) -> "Region":
        return self if self.starts is None else replace(self, starts=self.starts[rows])

    def locate(self, lanes: Lanes, offsets: Array, size: int) -> tuple[Array, Array]:
        """A view with one item of `size` bytes at every byte, and each lane's place in it."""
        offsets = lanes.choose(offsets, 0)
        if int(offsets.view(np.uint64).max()) + size > self.size:
            row, lane, offset = (lanes & ((offsets < 0) | (offsets > self.size - size))).first(offsets)
            message = f"lane {lane} accesses {size} bytes at offset {offset} of {self.name}"
            raise OutOfBounds(f"{message}, which has {self.size}", row)
        items: Array = np.ndarray((len(self.data) - size + 1,), f"V{size}", self.data, strides=(1,))
        return items, offsets if self.starts is None else offsets + self.starts

    def load(self, lanes: Lanes, offsets: Array, size: int) -> Array:
        """An item of `size` bytes for each lane. That of a lane that takes no part means nothing."""
        items, places = self.locate(lanes, offsets, size)
        self.traffic.read += size * lanes.count
        loaded: Array = items[places]
        return loaded

    def locate_to_write(self, lanes: Lanes, offsets: Array, size: int) -> tuple[Array, Array]:
        found = self.locate(lanes, offsets, size)
        if not self.data.flags.writeable:
            row, lane, _ = lanes.first(offsets)
            raise OutOfBounds(f"lane {lane} writes to {self.name}, which is read-only", row)
        self.traffic.written += size * lanes.count
        return found

    def store(self, lanes: Lanes, offsets: Array, data: Array) -> None:
        """Of several lanes that write to one place, the last wins."""
        items, places = self.locate_to_write(lanes, offsets, data.shape[2])
        values = np.ascontiguousarray(data).view(items.dtype)[..., 0]
        if lanes.all and places.shape == values.shape:
            items[places] = values
        else:
            on, places, values = np.broadcast_arrays(lanes.on, places, values)
            items[places[on]] = values[on]


# A region, the lanes that access it, and a vector of their offsets. No piece is without lanes.
Piece = tuple[Region, Lanes, Array]


def whole(region: Region, lanes: Lanes, offsets: Array) -> list[Piece]:
    return [(region, lanes, offsets)] if lanes.count else []


class AddressSpace:
    """Regions by their 64-bit addresses."""

    def __init__(self) -> None:
        self.slots: dict[int, tuple[int, Region]] = {}
        self.at_host_addresses: dict[int, Region] = {}

    def add(self, region: Region) -> int:
        address = (len(self.slots) + 1 << SLOT_BITS) + START_IN_SLOT
        self.slots[address >> SLOT_BITS] = address, region
        return address

    def find(self, address: int, apertures: Mapping[int, Region]) -> tuple[int, Region, range] | None:
        """A region's start, the region, and the addresses that count as accesses to it."""
        slot = address >> SLOT_BITS
        extent = range(slot << SLOT_BITS, slot + 1 << SLOT_BITS)
        if extent.start in apertures:
            return extent.start, apertures[extent.start], extent
        if slot in self.slots:
            return *self.slots[slot], extent
        for start, region in self.at_host_addresses.items():
            if start <= address < start + region.size:
                return start, region, range(start, start + region.size)
        return None

    def resolve(self, lanes: Lanes, addresses: Array, apertures: Mapping[int, Region] = {}) -> list[Piece]:
        """`apertures` are regions, by their addresses, that only flat instructions see."""
        pieces: list[Piece] = []
        while lanes.count:
            row, lane, address = lanes.first(addresses)
            if not (found := self.find(address, apertures)):
                raise OutOfBounds(f"lane {lane} accesses {address:#x}, which is in no buffer", row)
            start, region, extent = found
            elsewhere = (addresses - extent.start).view(np.uint64) >= len(extent)
            if not np.count_nonzero(elsewhere):
                return [*pieces, (region, lanes, addresses - start)]
            pieces.append((region, lanes & ~elsewhere, addresses - start))
            lanes &= elsewhere
        return pieces
