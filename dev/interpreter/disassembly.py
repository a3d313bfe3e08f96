"""Has LLVM's disassembler decode a function."""

import struct
import subprocess
from collections.abc import Sequence

from dev.interpreter import syntax

# On RDNA, Triton's LLVM writes the constant 0 into the sources that a three-source encoding does not use, and
# older disassemblers insist on s0 there. These are the places of the third and the second source.
SPARE_SOURCES = (18, 9)
SOURCE, CONSTANT_ZERO = 0x1FF, 0x80
VOP3, VOP3P = 0b110101, 0b110011


def listing(code_object: bytes, objdump: Sequence[str], extent: range) -> list[syntax.Instruction]:
    limits = [f"--start-address={extent.start}", f"--stop-address={extent.stop}"]
    command = [*objdump, "--disassemble", "--disassemble-zeroes", *limits, "-"]
    done = subprocess.run(command, input=code_object, stdout=subprocess.PIPE, check=True)
    return list(syntax.parse(done.stdout.decode()))


def disassemble(
    code_object: bytes, objdump: Sequence[str], extent: range, offset: int
) -> list[syntax.Instruction]:
    """The instructions at the addresses `extent`. An address plus `offset` is a place in the file."""
    found, image = listing(code_object, objdump, extent), bytearray(code_object)
    for shift in SPARE_SOURCES:
        refused = [
            each for each in found if each.mnemonic == ".long" and each.words[0] >> 26 in (VOP3, VOP3P)
        ]
        if not refused:
            break
        for place in (each.address + offset + 4 for each in refused):
            (sources,) = struct.unpack_from("<I", image, place)
            if sources >> shift & SOURCE == CONSTANT_ZERO:
                struct.pack_into("<I", image, place, sources & ~(SOURCE << shift))
        found = listing(bytes(image), objdump, extent)
    return found
