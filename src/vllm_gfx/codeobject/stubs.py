"""Tells a stub from a kernel by its machine code, with no disassembler.

vLLM compiles every kernel for every target, and where it has no code for one, the body is `assert(false)`, a
trap, or nothing. So a stub is a kernel that is empty, or that aborts with no branch to avoid it.
"""

import re
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class Function:
    address: int
    code: bytes


@dataclass(frozen=True)
class Encodings:
    """Scalar control instructions. Each is a word with the opcode in its upper half."""

    conditional_branches: range
    abort: int
    end: int


BEFORE_GFX11 = Encodings(range(0xBF84, 0xBF8A), abort=0xBF92_0002, end=0xBF81_0000)
SINCE_GFX11 = Encodings(range(0xBFA1, 0xBFA7), abort=0xBF90_0002, end=0xBFB0_0000)
# A call adds a literal to the address after s_getpc_b64. This is the end of that s_add_u32, on every chip.
ADD_LITERAL = re.compile(rb"\xff[\x00-\x7f]\x80(?=(....))", re.DOTALL)
# The literal lies this many bytes past that address.
LITERAL_DISTANCES = (4, 8, 12)


def calls(kernel: Function, callee: Function | None) -> bool:
    return callee is not None and any(
        kernel.address + add.end() + int.from_bytes(add[1], "little", signed=True) - callee.address
        in LITERAL_DISTANCES
        for add in ADD_LITERAL.finditer(kernel.code)
        if add.end() % 4 == 0
    )


def is_stub(kernel: Function, target: str, *, asserts: bool) -> bool:
    encodings = BEFORE_GFX11 if target.startswith(("gfx8", "gfx9", "gfx10")) else SINCE_GFX11
    aborts = asserts
    for index, (word,) in enumerate(struct.iter_unpack("<I", kernel.code)):
        if word >> 16 in encodings.conditional_branches:
            return False
        aborts |= word == encodings.abort or (index == 0 and word == encodings.end)
    return aborts
