"""Reads a log of any size as the lines that the programs wrote, in bounded memory."""

import io
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

LINE_CHARACTERS = 1 << 16
"""A longer line is read as pieces that overlap."""
OVERLAP = 200
UNREADABLE = "\N{REPLACEMENT CHARACTER}"

# As a terminal gets them, as syslog, JSON, `less` and `cat -v` spell them, and as a paste leaves them.
ESCAPE = re.compile(
    r"(?:\x1b|#033|\\(?:033|x1[bB]|u001[bB]|e)|\^\[|␛|ESC)\[[0-9;?]*[A-Za-z]|\[\d[\d;]{0,12}m(?!s)"
    r"|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"
)
COLOUR = re.compile(r"\[[\d;]{0,16}m")
CONTROLS = dict.fromkeys(range(32), UNREADABLE) | dict.fromkeys(b"\0\a\b\x1e", "") | {ord("\t"): "  "}
MESSAGE_KEYS = ("MESSAGE", "log", "message", "msg")


class Line(NamedTuple):
    number: int
    text: str
    end: int = 0
    """How many characters of the log have been read with it."""


def unwrap(text: str) -> list[str]:
    """The lines in a JSON record of the journal, of Docker or of a Python logger."""
    try:
        record = json.loads(text)
        message = next(record[key] for key in MESSAGE_KEYS if key in record)
        if isinstance(message, list):  # The journal's form for a message with a control character.
            message = bytes(message).decode(errors="replace")
        level = f"{record['levelname']}:    " if "levelname" in record else ""
        return [level + line for line in f"{message}\n{record.get('exc_info') or ''}".splitlines()]
    except (ValueError, TypeError, StopIteration, RecursionError):
        return [text]


def plain(text: str) -> str:
    if text.isprintable() and not COLOUR.search(text):
        return text
    return ESCAPE.sub("", text).translate(CONTROLS)


def read(log: BinaryIO) -> Iterator[Line]:
    """A carriage return, as in a progress bar, starts another line with the same number."""
    stream = io.TextIOWrapper(log, encoding="utf-8-sig", errors="replace", newline="")
    number, end, carried = 1, 0, ""
    try:
        for piece in iter(partial(stream.readline, LINE_CHARACTERS), ""):
            body = piece.rstrip("\r\n")
            text, end = carried + body, end + len(piece)
            for each in unwrap(text) if text.startswith("{") else (text,):
                yield Line(number, plain(each), end)
            carried = text[-OVERLAP:] if body == piece else ""
            number += piece.endswith("\n")
    finally:
        if not log.closed:
            stream.detach()  # Or it would close the caller's file.
