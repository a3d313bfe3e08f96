"""A kernel descriptor, as LLVM's AMDGPU guide lays it out: what the hardware sets up before a wave starts."""

import struct
from dataclasses import dataclass

from dev.interpreter.chip import Chip
from dev.interpreter.faults import Unsupported

LAYOUT = struct.Struct("<III4xq24xIIH6x")
# What a kernel can ask to find in its first SGPRs, in order, and how many each takes.
USER_SGPRS = {
    "scratch_resource": 4,
    "packet": 2,
    "queue": 2,
    "arguments": 2,
    "dispatch_id": 2,
    "flat_scratch": 2,
    "scratch_size": 1,
}
# What follows those, one SGPR each, and the bit that asks for it.
SYSTEM_SGPRS = {"group_x": 7, "group_y": 8, "group_z": 9, "scratch_offset": 0}
NEAREST_EVEN_WITH_SUBNORMALS = 0xF0
WANTS_GROUP_INFO = 1 << 10
WANTS_32_LANES = 1 << 10


@dataclass(frozen=True)
class Descriptor:
    entry: int
    lds_bytes: int
    scratch_bytes: int
    argument_bytes: int
    vgprs: int
    thread_ids: int
    """How many of x, y and z arrive in VGPRs."""
    sgprs: dict[str, tuple[int, int]]
    """The first register and the count of each value that the kernel asks for."""


def parse(data: bytes, address: int, chip: Chip) -> Descriptor:
    lds, scratch, arguments, entry, first_word, second_word, wanted = LAYOUT.unpack(data)
    if first_word >> 12 & 0xFF != NEAREST_EVEN_WITH_SUBNORMALS:
        raise Unsupported("a floating-point mode other than round-to-nearest with subnormals")
    if second_word & WANTS_GROUP_INFO:
        raise Unsupported("the workgroup information SGPR")
    if chip.lanes == 32 and not wanted & WANTS_32_LANES:
        raise Unsupported(f"waves of 64 lanes on {chip.name}")
    sgprs, free = {}, 0
    for bit, (name, count) in enumerate(USER_SGPRS.items()):
        if wanted >> bit & 1:
            sgprs[name] = free, count
            free += count
    system = [name for name, bit in SYSTEM_SGPRS.items() if second_word >> bit & 1]
    if chip.generation >= 11:  # The hardware finds a wave's scratch, and from gfx12 on fills other registers.
        system = [name for name in system if name != "scratch_offset" and chip.generation == 11]
    sgprs |= {name: (number, 1) for number, name in enumerate(system, second_word >> 1 & 31)}
    vgprs, thread_ids = chip.vgpr_granule * ((first_word & 63) + 1), (second_word >> 11 & 3) + 1
    return Descriptor(address + entry, lds, scratch, arguments, vgprs, thread_ids, sgprs)
