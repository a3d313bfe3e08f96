"""The state of a wavefront, in each of some workgroups that have taken the same branches so far."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dev.interpreter.chip import Chip
from dev.interpreter.lockstep import Array, Scalar, each, lanes_of, scalar_of, spread
from dev.interpreter.memory import POISON, AddressSpace, Region
from dev.interpreter.registers import A0, EXEC, V0
from dev.interpreter.waits import Waits

Group = tuple[int, int, int]


class Wave:
    def __init__(
        self,
        chip: Chip,
        groups: Sequence[Group],
        pc: int,
        vgprs: int,
        memory: AddressSpace,
        lds: Region,
        scratch: Region,
    ) -> None:
        self.groups, self.pc, self.lanes = groups, pc, chip.lanes
        self.s: list[Scalar] = [POISON] * 128
        self.v: list[Array] = [spread(POISON, np.uint32, chip.lanes)] * (
            vgprs + (A0 - V0) * chip.has_accumulators
        )
        self.scc: Scalar = False
        self.memory, self.lds, self.scratch = memory, lds, scratch
        self.waits = Waits(chip.counters.values())
        self.executed = 0
        self.paused = False  # At a barrier, ended, or bound for several `targets`.
        self.ended = False
        self.targets: list[int] = []
        self.set_scalars(EXEC, 2, 0)

    def pair(self, first: int) -> Scalar:
        return each(lambda low, high: low | high << 32, self.s[first], self.s[first + 1])

    def mask(self, first: int) -> Scalar:
        """The registers that have a bit for each lane."""
        return self.pair(first) if self.lanes == 64 else self.s[first]

    def set_words(self, first: int, words: Sequence[Scalar]) -> None:
        self.s[first : first + len(words)] = words
        if first + len(words) > EXEC:
            self.enabled = lanes_of(self.mask(EXEC), len(self.groups), self.lanes)

    def set_scalars(self, first: int, count: int, value: Scalar) -> None:
        shifts = range(0, 32 * count, 32)
        if isinstance(value, list):
            self.set_words(first, [scalar_of([one >> by & 0xFFFFFFFF for one in value]) for by in shifts])
        else:
            self.set_words(first, [value >> by & 0xFFFFFFFF for by in shifts])

    def set_exec(self, mask: Scalar) -> None:
        self.set_scalars(EXEC, self.lanes // 32, mask)

    def jump(self, target: Scalar) -> None:
        if isinstance(target, list):
            self.targets, self.paused = target, True
        else:
            self.pc = target

    def split(self) -> Iterator["Wave"]:
        """A wave for each of the `targets`, with the workgroups that go there."""
        for target in dict.fromkeys(self.targets):
            yield self.part([row for row, own in enumerate(self.targets) if own == target], target)

    def part(self, rows: list[int], pc: int) -> "Wave":
        def kept(value: Scalar) -> Scalar:
            return scalar_of([value[row] for row in rows]) if isinstance(value, list) else value

        part, index = copy.copy(self), np.array(rows)
        part.groups, part.pc, part.targets = [self.groups[row] for row in rows], pc, []
        part.v = [values if len(values) == 1 else values[index] for values in self.v]
        part.s, part.scc = list(map(kept, self.s)), kept(self.scc)
        part.lds, part.scratch, part.waits = self.lds.part(index), self.scratch.part(index), self.waits.copy()
        part.set_exec(part.mask(EXEC))
        return part


Action = Callable[[Wave], None]
