"""An instruction made ready to run."""

from dataclasses import dataclass

from dev.emulator.interpreter import (
    control,
    cross_lane,
    device_memory,
    lds,
    packed,
    registers,
    scalar,
    vector,
)
from dev.emulator.interpreter.faults import NotWaitedFor, Unsupported
from dev.emulator.interpreter.operands import Operands
from dev.emulator.interpreter.syntax import Instruction
from dev.emulator.interpreter.wave import Action, Wave

BUILDERS = {
    opcode: build
    for unit in (scalar, control, vector, packed, cross_lane, lds, device_memory)
    for opcode, build in unit.BUILDERS.items()
}


@dataclass(frozen=True, slots=True)
class Step:
    opcode: str
    size: int
    action: Action
    reads: int
    writes: int
    counters: tuple[str, ...]
    in_order: bool

    def run(self, wave: Wave) -> None:
        waits = wave.waits
        if waits.pending and waits.pending & (self.reads | self.writes):
            conflict = waits.conflict(self.reads, self.writes, self.counters if self.in_order else ())
            if conflict:
                raise NotWaitedFor(
                    f"{registers.name_one(conflict[1])} is used before a wait on {conflict[0]}"
                )
        wave.pc += self.size
        self.action(wave)
        if self.counters:
            waits.issue(self.counters, self.writes, in_order=self.in_order)


def prepare(instruction: Instruction, vgprs: int) -> Step:
    opcode = instruction.opcode
    if opcode not in BUILDERS:
        raise Unsupported(f"unknown opcode {opcode}")
    found = Operands(instruction, vgprs)
    action = BUILDERS[opcode](found)
    found.finish()
    size = 4 * len(instruction.words)
    return Step(opcode, size, action, found.reads, found.writes, found.counters, found.in_order)
