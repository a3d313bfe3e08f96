"""The header of a safetensors file, which gives the name, the type and the shape of each tensor."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

MOST_BYTES = 100_000_000
"""The format's own limit."""


def take(chunks: Iterable[bytes]) -> bytes:
    """The start of a file, up to its header's end. It is empty where the file has no such header."""
    start = bytearray()
    for chunk in chunks:
        start += chunk
        size = int.from_bytes(start[:8], "little")
        if len(start) > 8 and (size > MOST_BYTES or start[8:9] != b"{"):
            break
        if len(start) > 8 and len(start) >= 8 + size:
            return bytes(start[: 8 + size])
    return b""


def of_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return take(iter(partial(file.read, 2**16), b""))


def tensors(path: Path) -> dict[str, Any]:
    found = json.loads(of_file(path)[8:] or "{}")
    return {name: entry for name, entry in found.items() if name != "__metadata__"}
