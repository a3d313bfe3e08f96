"""Which registers still await a load. A set of registers is an integer, as `Registers.bits` gives."""

import copy
from collections import deque
from collections.abc import Iterable
from functools import reduce
from operator import or_


class Counter:
    """Such as vmcnt. Waiting for more than 0 proves only that older in-order operations are done."""

    def __init__(self) -> None:
        self.in_order: deque[int] = deque()
        self.in_order_registers = 0
        self.any_order_registers = 0

    def copy(self) -> "Counter":
        copied = copy.copy(self)
        copied.in_order = self.in_order.copy()
        return copied

    def issue(self, registers: int, *, in_order: bool) -> None:
        if in_order:
            self.in_order.append(registers)
            self.in_order_registers |= registers
        else:
            self.any_order_registers |= registers

    def wait(self, most: int) -> None:
        while len(self.in_order) > most:
            self.in_order.popleft()
        self.in_order_registers = reduce(or_, self.in_order, 0)
        if most == 0:
            self.any_order_registers = 0


class Waits:
    """One wave's counters."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.counters = {name: Counter() for name in names}
        self.pending = 0

    def copy(self) -> "Waits":
        copied = Waits()
        copied.counters = {name: counter.copy() for name, counter in self.counters.items()}
        copied.pending = self.pending
        return copied

    def issue(self, counters: tuple[str, ...], registers: int, *, in_order: bool) -> None:
        for name in counters:
            self.counters[name].issue(registers, in_order=in_order)
        self.pending |= registers

    def wait(self, limits: dict[str, int]) -> None:
        for name, most in limits.items():
            self.counters[name].wait(most)
        self.pending = 0
        for counter in self.counters.values():
            self.pending |= counter.in_order_registers | counter.any_order_registers

    def conflict(self, reads: int, writes: int, queue: tuple[str, ...]) -> tuple[str, int] | None:
        """A counter that must be waited on first, and the registers at stake.

        A load may overwrite an earlier one in its own in-order `queue`, because it lands later.
        """
        for name, counter in self.counters.items():
            clash = (reads | writes) & counter.any_order_registers
            clash |= (reads if name in queue else reads | writes) & counter.in_order_registers
            if clash:
                return name, clash
        return None
