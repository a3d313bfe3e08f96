"""What a GGUF file says of itself. The `gguf` library makes an array of every token, which takes it seconds."""

import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

MAGIC = b"GGUF"
STRING, ARRAY = 8, 9
NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
LONGEST_TEXT = 2**24


class Damaged(Exception):
    """Says what is wrong with the file."""


@dataclass(frozen=True)
class Header:
    values: Mapping[str, object]
    """An array's is None."""
    types: frozenset[int]
    """Of its tensors."""

    @property
    def architecture(self) -> str:
        return str(self.values.get("general.architecture"))


def take(file: BinaryIO, size: int) -> bytes:
    if size > LONGEST_TEXT or len(data := file.read(size)) < size:
        raise Damaged("its header is cut short")
    return data


def number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", take(file, struct.calcsize(code)))[0]


def value(file: BinaryIO, kind: int) -> object:
    if kind in NUMBERS:
        return number(file, NUMBERS[kind])
    if kind == STRING:
        return take(file, number(file, "Q")).decode(errors="replace")
    if kind != ARRAY or (kind := number(file, "I")) not in (*NUMBERS, STRING):
        raise Damaged(f"its header has a value of the unknown type {kind}")
    if (count := number(file, "Q")) > LONGEST_TEXT:
        raise Damaged("its header is cut short")
    if kind in NUMBERS:
        file.seek(count * struct.calcsize(NUMBERS[kind]), os.SEEK_CUR)
    for _ in range(count if kind == STRING else 0):
        take(file, number(file, "Q"))
    return None


def tensor_type(file: BinaryIO) -> int:
    value(file, STRING)
    take(file, 8 * number(file, "I"))
    return int(struct.unpack("<I8x", take(file, 12))[0])


def read(path: Path) -> Header:
    with path.open("rb") as file:
        if file.read(4) != MAGIC or number(file, "I") not in (2, 3):
            raise Damaged("it does not begin as version 2 or 3 of GGUF does")
        tensors, pairs = number(file, "Q"), number(file, "Q")
        if max(tensors, pairs) > 2**16:
            raise Damaged("its header is cut short")
        values = {str(value(file, STRING)): value(file, number(file, "I")) for _ in range(pairs)}
        return Header(values, frozenset(tensor_type(file) for _ in range(tensors)))
