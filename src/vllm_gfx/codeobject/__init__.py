"""Reads AMD GPU code objects: alone, in offload bundles, or in a shared library."""

from collections.abc import Iterator
from pathlib import Path

from vllm_gfx.codeobject import container
from vllm_gfx.codeobject.elf import CodeObject, Kernel, parse
from vllm_gfx.codeobject.errors import Unreadable

__all__ = ["CodeObject", "Kernel", "Unreadable", "each", "parse", "read"]


def each(path: Path) -> Iterator[CodeObject]:
    """The code objects in a file, one at a time, since a library for many targets unpacks to gigabytes."""
    with path.open("rb") as file:
        content = file.read(container.LONGEST_MAGIC)
        if content.startswith(container.MAGICS):  # A file of another kind may be larger than the memory.
            content += file.read()
    return map(parse, container.images(content))


def read(path: Path) -> list[CodeObject]:
    return list(each(path))
