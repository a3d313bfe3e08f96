"""Runs a kernel: workgroups in lockstep, and each one's waves in turn from barrier to barrier."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import numpy as np

from dev.interpreter.addressing import SCRATCH_RESOURCE, SCRATCH_WAVE_OFFSET
from dev.interpreter.arguments import Argument, Geometry, argument_block, dispatch_packet
from dev.interpreter.faults import Fault, OutOfBounds, Runaway
from dev.interpreter.lockstep import LANE, Array, Scalar, each, mask_of, scalar_of
from dev.interpreter.memory import AddressSpace, Region, Traffic, bytes_of
from dev.interpreter.program import Program
from dev.interpreter.registers import TTMP0
from dev.interpreter.step import Step, prepare
from dev.interpreter.wave import Group, Wave

LDS_BYTES = 64 * 1024
BATCH_LANES = 1 << 14  # More would push an instruction's arrays out of the CPU's cache.
BATCH_BYTES = 1 << 26  # Of registers, LDS and scratch.


@dataclass
class Counts:
    """What a launch did. An instruction counts once for its wave, however many lanes are active."""

    opcodes: Counter[str] = field(default_factory=Counter)
    buffers: dict[str, Traffic] = field(default_factory=dict)
    """For each array that was passed, as "argument 0" or "reachable 0" and so on."""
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
        moved = self.buffers.values()
        return Traffic(sum(traffic.read for traffic in moved), sum(traffic.written for traffic in moved))


class Dispatch:
    def __init__(
        self,
        program: Program,
        name: str,
        geometry: Geometry,
        arguments: Sequence[Argument],
        reachable: Sequence[Array],
    ) -> None:
        kernel = program.kernel(name)
        if math.prod(geometry.block) > kernel.max_threads:
            raise ValueError(
                f"{name} was compiled for at most {kernel.max_threads} threads, not {geometry.block}"
            )
        if max(geometry.grid[1:]) > (most := program.chip.most_workgroups):
            raise OutOfBounds(f"{name} has a grid of {geometry.grid}, and y and z may each be at most {most}")
        self.program, self.kernel, self.geometry = program, kernel, geometry
        self.counts, self.memory = Counts(), AddressSpace()
        self.steps = program.steps[name]
        self.threads = math.prod(geometry.block)
        self.lds_bytes = kernel.descriptor.lds_bytes + geometry.dynamic_lds
        self.code = self.constant("the code object", program.image)
        block = argument_block(kernel, geometry, arguments, self.buffer)
        self.initial_sgprs: dict[str, Scalar] = {
            "arguments": self.constant("the argument block", block),
            "packet": self.constant("the dispatch packet", dispatch_packet(kernel, geometry)),
            "scratch_resource": SCRATCH_RESOURCE,
            "scratch_offset": SCRATCH_WAVE_OFFSET,
            "scratch_size": kernel.descriptor.scratch_bytes,
        }
        for index, array in enumerate(reachable):
            traffic = self.counts.buffers[f"reachable {index}"] = Traffic()
            region = Region.shared("an array that is reached by a pointer", bytes_of(array), traffic)
            self.memory.at_host_addresses[array.ctypes.data] = self.mapped(region)

    def mapped(self, region: Region) -> Region:
        """A region as the waves get it. The time model watches each."""
        return region

    def constant(self, name: str, data: bytes) -> int:
        return self.memory.add(self.mapped(Region.shared(name, np.frombuffer(data, np.uint8), Traffic())))

    def buffer(self, name: str, array: Array) -> int:
        traffic = self.counts.buffers.setdefault(name, Traffic())
        return self.memory.add(self.mapped(Region.shared(name, bytes_of(array), traffic)))

    def start_wave(self, groups: Sequence[Group], first_thread: int, lds: Region) -> Wave:
        chip, descriptor, (width, height, depth) = (
            self.program.chip,
            self.kernel.descriptor,
            self.geometry.block,
        )
        scratch = Region.private(
            "scratch", descriptor.scratch_bytes, self.counts.scratch, len(groups), chip.lanes
        )
        wave = Wave(
            chip,
            groups,
            self.code + descriptor.entry,
            descriptor.vgprs,
            self.memory,
            lds,
            self.mapped(scratch),
        )
        x, y, z = (scalar_of(list(along)) for along in zip(*groups, strict=True))
        values = self.initial_sgprs | {"group_x": x, "group_y": y, "group_z": z}
        for name, (first, count) in descriptor.sgprs.items():
            wave.set_scalars(first, count, values.get(name, 0))
        if chip.generation >= 12:
            wave.set_words(
                TTMP0 + 7, [each(lambda y, z: y | z << 16, y, z), first_thread // chip.lanes << 25, x]
            )
        threads = (first_thread + LANE[None, : chip.lanes]).astype(np.uint32)
        ids = [threads % width, threads // width % height, threads // (width * height)][
            : descriptor.thread_ids
        ]
        if chip.packs_thread_ids:
            ids = [reduce(or_, (along << 10 * axis for axis, along in enumerate(ids)))]
        wave.v[: len(ids)] = ids
        wave.set_exec(mask_of(threads < width * height * depth))
        return wave

    def step_at(self, address: int) -> Step:
        return prepare(self.program.instruction_at(address), self.program.chip, self.kernel.descriptor.vgprs)

    def run_until_paused(self, wave: Wave, limit: int) -> None:
        steps, opcodes, waves = self.steps, self.counts.opcodes, len(wave.groups)
        wave.paused, address = False, wave.pc - self.code
        try:
            while not wave.paused:
                if wave.executed == limit:
                    raise Runaway(f"the wave has not ended after {limit} instructions")
                address = wave.pc - self.code
                if address not in steps:
                    steps[address] = self.step_at(address)
                step = steps[address]
                step.run(wave)
                opcodes[step.opcode] += waves
                wave.executed += 1
        except Fault as fault:
            if instruction := self.program.instructions.get(address):
                fault.add_note(f"at {instruction.address:#x}: {instruction.text}")
            raise

    def run_to_barrier(self, number: int, running: list[Wave], limit: int) -> list[Wave]:
        """Run the wave `number` of some workgroups. Those that have not ended are returned."""
        waiting = []
        while running:
            wave = running.pop(0)
            try:
                self.run_until_paused(wave, limit)
            except Fault as fault:
                fault.add_note(
                    f"in wave {number} of workgroup {wave.groups[fault.row]} of {self.kernel.name}"
                )
                raise
            if wave.targets:
                running[:0] = wave.split()
            elif not wave.ended:
                waiting.append(wave)
        return waiting

    def run_batch(self, groups: Sequence[Group], limit: int) -> None:
        """A wave that has ended is not waited for at a barrier, as on the card."""
        lds = self.mapped(Region.private("LDS", self.lds_bytes, self.counts.lds, len(groups), 1))
        waves = [
            [self.start_wave(groups, first, lds)] for first in range(0, self.threads, self.program.chip.lanes)
        ]
        while any(waves):
            waves = [self.run_to_barrier(number, parts, limit) for number, parts in enumerate(waves)]

    def run(self, groups: Sequence[Group], limit: int) -> None:
        if self.lds_bytes > LDS_BYTES:
            raise OutOfBounds(
                f"{self.kernel.name} needs {self.lds_bytes} bytes of LDS, and a workgroup has {LDS_BYTES}"
            )
        descriptor = self.kernel.descriptor
        each_group = self.lds_bytes + self.threads * (descriptor.scratch_bytes + 4 * descriptor.vgprs)
        most = max(1, min(BATCH_LANES // self.program.chip.lanes, BATCH_BYTES // each_group))
        with np.errstate(all="ignore"):
            for first in range(0, len(groups), most):
                self.run_batch(groups[first : first + most], limit)
