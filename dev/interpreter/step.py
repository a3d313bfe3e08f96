"""An instruction made ready to run."""

from dataclasses import dataclass

from dev.interpreter import (
    control,
    cross_lane,
    device_memory,
    lds,
    matrix,
    packed,
    registers,
    scalar,
    scalar_float,
    vector,
)
from dev.interpreter.chip import Chip
from dev.interpreter.faults import NotWaitedFor, Unsupported
from dev.interpreter.operands import Operands
from dev.interpreter.syntax import Instruction
from dev.interpreter.wave import Action, Wave

BUILDERS = {
    opcode: build
    for unit in (scalar, scalar_float, control, vector, packed, matrix, cross_lane, lds, device_memory)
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


def both(first: Step, second: Step) -> Step:
    """A dual instruction, whose second half reads what was there before the first was written."""
    shared = registers.lowest(first.writes) - registers.V0

    def run(wave: Wave) -> None:
        before = wave.v[shared]
        first.action(wave)
        after, wave.v[shared] = wave.v[shared], before
        second.action(wave)
        wave.v[shared] = after

    return Step("v_dual", first.size, run, first.reads | second.reads, first.writes | second.writes, (), True)


def prepare(instruction: Instruction, chip: Chip, vgprs: int) -> Step:
    opcode = instruction.opcode
    if opcode.startswith("v_dual_"):
        return both(*(prepare(half, chip, vgprs) for half in instruction.halves()))
    if opcode not in BUILDERS:
        raise Unsupported(f"unknown opcode {instruction.mnemonic}")
    found = Operands(instruction, chip, vgprs)
    action = BUILDERS[opcode](found)
    found.finish()
    size = 4 * len(instruction.words)
    return Step(opcode, size, action, found.reads, found.writes, found.counters, found.in_order)
