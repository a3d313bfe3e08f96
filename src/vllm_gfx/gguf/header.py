"""What a GGUF file says of itself, read from its first bytes.

The `gguf` library needs the whole file, and makes an array of every token, which takes it seconds.
"""

import hashlib
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

MAGIC = b"GGUF"
STRING, ARRAY = 8, 9
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
MOST_BYTES, MOST_ITEMS, MOST_ENTRIES = 32 << 20, 1 << 20, 1 << 16
TYPES = {
    **{0: (1, 4), 1: (1, 2), 30: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34)},
    **{10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210)},
    **{16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18)},
    **{21: (256, 110), 22: (256, 82), 23: (256, 136), 29: (256, 56), 39: (32, 17)},
}
"""The types of tensor that we have kernels for, by their numbers: a block's values and bytes."""


class Damaged(Exception):
    """Says what is wrong with the file."""


class Unknown(Exception):
    """Says what in the file we cannot express in vLLM's terms."""


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    """In torch's order, which is the reverse of the file's."""
    type: int
    start: int
    """In the file."""

    @property
    def end(self) -> int:
        values, size = TYPES.get(self.type, (1, 0))
        return self.start + math.prod(self.shape) // values * size


@dataclass(frozen=True)
class Header:
    values: Mapping[str, Any]
    tensors: Mapping[str, Tensor]
    digest: str

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture"))

    @property
    def types(self) -> frozenset[int]:
        return frozenset(each.type for each in self.tensors.values())


class Reader:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks, self.data, self.place = chunks, bytearray(), 0

    def take(self, size: int) -> bytearray:
        start, self.place = self.place, self.place + size
        while len(self.data) < self.place:
            if self.place > MOST_BYTES:
                raise Damaged(f"its header is over {MOST_BYTES >> 20} MiB")
            if not (chunk := next(self.chunks, b"")):
                raise Damaged("its header is cut short")
            self.data += chunk
        return self.data[start : self.place]

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(f"<{code}")))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def count(self, code: str, most: int) -> int:
        if (found := int(self.number(code))) > most:
            raise Damaged(f"its header has a list of {found} entries")
        return found

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def value(self) -> object:
        if (kind := self.number("I")) in NUMBERS:
            return self.number(NUMBERS[kind])
        if kind == STRING:
            return self.text()
        if kind != ARRAY or (kind := self.number("I")) not in (*NUMBERS, STRING):
            raise Damaged(f"its header has a value of the unknown type {kind}")
        count = self.count("Q", MOST_ITEMS)
        return self.numbers(NUMBERS[kind], count) if kind in NUMBERS else [self.text() for _ in range(count)]


def parse(chunks: Iterator[bytes], size: int) -> Header:
    """`size` is the whole file's."""
    file = Reader(chunks)
    if file.take(4) != MAGIC or file.number("I") not in (2, 3):
        raise Damaged("it does not begin as version 2 or 3 of GGUF does")
    count, pairs = file.count("Q", MOST_ENTRIES), file.count("Q", MOST_ENTRIES)
    values = {file.text(): file.value() for _ in range(pairs)}
    listed = [
        (file.text(), file.numbers("Q", file.count("I", 8)), file.number("I"), file.number("Q"))
        for _ in range(count)
    ]
    if not isinstance(alignment := values.get("general.alignment", 32), int) or alignment < 1:
        raise Damaged("its alignment is not a positive number")
    start = file.place + -file.place % alignment
    tensors = {name: Tensor(shape[::-1], kind, start + offset) for name, shape, kind, offset in listed}
    for name, each in tensors.items():
        if not each.shape or not all(each.shape) or each.shape[-1] % TYPES.get(each.type, (1,))[0]:
            raise Damaged(f"its {name!r} is not a whole number of blocks")
    if size < (end := max((each.end for each in tensors.values()), default=0)):
        raise Damaged(f"it is cut short, with {size} of its {end} bytes")
    return Header(values, tensors, hashlib.sha256(file.data[: file.place]).hexdigest())
