"""Launches a kernel: workgroups one after another, and their waves in turn from barrier to barrier."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wave64.addressing import SCRATCH_RESOURCE, SCRATCH_WAVE_OFFSET
from wave64.arguments import Argument, Geometry, argument_block, dispatch_packet
from wave64.faults import Fault, OutOfBounds, Runaway
from wave64.memory import AddressSpace, Array, Region, Traffic, bytes_of, poisoned
from wave64.program import Kernel, Program
from wave64.step import Step, prepare
from wave64.wave import LANE, Wave, mask_of

LDS_BYTES = 64 * 1024
Size = int | Sequence[int]


@dataclass
class Counts:
    """What a launch did. An instruction counts once for its wave, however many lanes are active."""

    opcodes: Counter[str] = field(default_factory=Counter)
    buffers: dict[str, Traffic] = field(default_factory=dict)
    """For each array that was passed, as "argument 0" and so on."""
    lds: Traffic = field(default_factory=Traffic)
    scratch: Traffic = field(default_factory=Traffic)

    @property
    def instructions(self) -> int:
        return self.opcodes.total()

    @property
    def vector_instructions(self) -> int:
        """All that are not scalar: the vector ALU's, and those that access LDS and memory."""
        return sum(count for opcode, count in self.opcodes.items() if not opcode.startswith("s_"))

    @property
    def memory(self) -> Traffic:
        """The sum over `buffers`."""
        each = self.buffers.values()
        return Traffic(sum(traffic.read for traffic in each), sum(traffic.written for traffic in each))


class Dispatch:
    def __init__(
        self, program: Program, kernel: Kernel, geometry: Geometry, arguments: Sequence[Argument]
    ) -> None:
        self.program, self.kernel, self.geometry = program, kernel, geometry
        self.counts, self.memory = Counts(), AddressSpace()
        self.steps: dict[int, Step] = {}
        self.code = self.constant("the code object", program.image)
        block = argument_block(kernel, geometry, arguments, self.buffer)
        self.initial_sgprs = {
            "arguments": self.constant("the argument block", block),
            "packet": self.constant("the dispatch packet", dispatch_packet(kernel, geometry)),
            "scratch_resource": SCRATCH_RESOURCE,
            "scratch_offset": SCRATCH_WAVE_OFFSET,
            "scratch_size": kernel.descriptor.scratch_bytes,
        }

    def constant(self, name: str, data: bytes) -> int:
        return self.memory.add(Region(name, np.frombuffer(data, np.uint8), Traffic()))

    def buffer(self, name: str, array: Array) -> int:
        return self.memory.add(Region(name, bytes_of(array), self.counts.buffers.setdefault(name, Traffic())))

    def start_wave(self, group: Sequence[int], first_thread: int, lds: Region) -> Wave:
        descriptor, (width, height, depth) = self.kernel.descriptor, self.geometry.block
        scratch = Region(
            "scratch", poisoned(64 * descriptor.scratch_bytes), self.counts.scratch, private=True
        )
        wave = Wave(self.code + descriptor.entry, descriptor.vgprs, self.memory, lds, scratch)
        values = self.initial_sgprs | dict(zip(("group_x", "group_y", "group_z"), group, strict=True))
        for name, (first, count) in descriptor.sgprs.items():
            wave.set_scalars(first, count, values.get(name, 0))
        threads = first_thread + LANE
        ids = threads % width, threads // width % height, threads // (width * height)
        wave.v[: descriptor.thread_ids] = ids[: descriptor.thread_ids]
        wave.set_exec(mask_of(threads < width * height * depth))
        return wave

    def run_until_paused(self, wave: Wave, limit: int) -> None:
        steps, opcodes, pc = self.steps, self.counts.opcodes, wave.pc
        wave.paused = False
        try:
            for _ in range(limit - self.counts.instructions):
                pc = wave.pc
                if pc not in steps:
                    steps[pc] = prepare(
                        self.program.instruction_at(pc - self.code), self.kernel.descriptor.vgprs
                    )
                step = steps[pc]
                step.run(wave)
                opcodes[step.opcode] += 1
                if wave.paused:
                    return
            raise Runaway(f"the launch has not ended after {limit} instructions")
        except Fault as fault:
            if instruction := self.program.instructions.get(pc - self.code):
                fault.add_note(f"at {instruction.address:#x}: {instruction.text}")
            raise

    def run_group(self, group: Sequence[int], limit: int) -> None:
        """A wave that has ended is not waited for at a barrier, as on the card."""
        size = self.kernel.descriptor.lds_bytes + self.geometry.dynamic_lds
        if size > LDS_BYTES:
            raise OutOfBounds(f"{self.kernel.name} needs {size} bytes of LDS, and gfx906 has {LDS_BYTES}")
        lds = Region("LDS", poisoned(size), self.counts.lds)
        waves = [self.start_wave(group, first, lds) for first in range(0, math.prod(self.geometry.block), 64)]
        while running := [wave for wave in waves if not wave.ended]:
            for wave in running:
                try:
                    self.run_until_paused(wave, limit)
                except Fault as fault:
                    fault.add_note(f"in wave {waves.index(wave)} of workgroup {group} of {self.kernel.name}")
                    raise


def three_dimensions(size: Size) -> tuple[int, ...]:
    sizes = (size,) if isinstance(size, int) else tuple(size)
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise ValueError(f"{size} is not one to three positive sizes")
    return (*sizes, 1, 1)[:3]


def launch(
    program: Program,
    name: str,
    *,
    grid: Size,
    block: Size,
    arguments: Sequence[Argument],
    dynamic_lds: int = 0,
    groups: slice = slice(None),
    limit: int = 20_000_000,
    reachable: Sequence[Array] = (),
) -> Counts:
    """Run the kernel `name` on `grid` workgroups of `block` threads. It changes its arrays in place.

    `groups` picks some of the workgroups, numbered with x fastest, to count a large launch by a sample.
    The arrays in `reachable` lie at their addresses in this process, for a kernel that reads pointers.
    """
    kernel, geometry = (
        program.kernel(name),
        Geometry(three_dimensions(grid), three_dimensions(block), dynamic_lds),
    )
    if math.prod(geometry.block) > kernel.max_threads:
        raise ValueError(f"{name} was compiled for at most {kernel.max_threads} threads, not {block}")
    dispatch = Dispatch(program, kernel, geometry, arguments)
    for array in reachable:
        region = Region("an array that is reached by a pointer", bytes_of(array), Traffic())
        dispatch.memory.at_host_addresses[array.ctypes.data] = region
    with np.errstate(all="ignore"):
        for z, y, x in list(itertools.product(*map(range, reversed(geometry.grid))))[groups]:
            dispatch.run_group((x, y, z), limit)
    return dispatch.counts
