"""Picks the lines that hold given words out of a log of any size, in bounded memory."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import BinaryIO

BLOCK_BYTES = 1 << 18
LINE_BYTES = 1 << 12
"""A longer line is read as overlapping pieces."""

COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
CONTROL_BYTES = bytes(byte for byte in [*range(32), 127] if byte not in b"\t\n\r")
COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9", b"PK\x03\x04")


class Compressed(Exception):
    """An archive, in which finding no error would mean nothing."""


@dataclass(frozen=True)
class Line:
    number: int
    text: str


def spans(block: bytes, word: bytes) -> Iterator[tuple[int, int]]:
    """Where the lines with this word start and end. A progress bar's carriage return ends one too."""
    end = 0
    while (at := block.find(word, end)) >= 0:
        start, end = max(at - LINE_BYTES, 0), min(at + LINE_BYTES, len(block))
        for separator in b"\n\r":
            start = max(start, block.rfind(separator, start, at) + 1)
            end = found if (found := block.find(separator, at, end)) >= 0 else end
        yield start, end
        if end == at + LINE_BYTES:
            end -= len(word)  # The cut may have split the word's next occurrence.


class Reader:
    """Iterates over the lines with any of `words`, less colour codes and control bytes, and counts all."""

    def __init__(self, stream: BinaryIO, words: Collection[str]) -> None:
        self.stream = stream
        self.words = [word.encode() for word in words if not any(w in word for w in words if w != word)]
        self.count = 0

    def __iter__(self) -> Iterator[Line]:
        unfinished, number = b"", 1
        while raw := self.stream.read(BLOCK_BYTES) + self.stream.readline(LINE_BYTES):
            if not self.count and raw.startswith(COMPRESSED):
                raise Compressed
            coloured = unfinished + raw.replace(b"\0", b"")
            block = COLOUR.sub(b"", coloured).translate(None, CONTROL_BYTES)
            counted = 0
            for start, end in sorted({span for word in self.words for span in spans(block, word)}):
                number += block.count(b"\n", counted, start)
                counted = start
                yield Line(number, block[start:end].decode(errors="replace"))
            number += block.count(b"\n", counted)
            unfinished = coloured.rpartition(b"\n")[2][-LINE_BYTES:]
            self.count = number if unfinished else number - 1
