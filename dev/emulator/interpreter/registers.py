"""Register names and numbers. Scalar registers keep their hardware numbers; v0 is number 256."""

import re
from dataclasses import dataclass

FLAT_SCRATCH, VCC, M0, EXEC, V0 = 102, 106, 124, 126, 256
NUMBERED = re.compile(r"([sv])(?:(\d+)|\[(\d+):(\d+)\])")


@dataclass(frozen=True)
class Registers:
    """Consecutive registers."""

    first: int
    count: int

    @property
    def is_vector(self) -> bool:
        return self.first >= V0

    @property
    def bits(self) -> int:
        return (1 << self.count) - 1 << self.first


NAMED = {"m0": Registers(M0, 1)} | {
    name + suffix: Registers(first + offset, count)
    for name, first in (("flat_scratch", FLAT_SCRATCH), ("vcc", VCC), ("exec", EXEC))
    for suffix, offset, count in (("", 0, 2), ("_lo", 0, 1), ("_hi", 1, 1))
}


def parse(operand: str) -> Registers | None:
    match = NUMBERED.fullmatch(operand)
    if not match:
        return NAMED.get(operand)
    first, last = int(match[2] or match[3]), int(match[2] or match[4])
    return Registers(first + (V0 if match[1] == "v" else 0), last - first + 1)


def name_one(bits: int) -> str:
    """The name of the lowest register in a set."""
    number = (bits & -bits).bit_length() - 1
    names = {registers: name for name, registers in NAMED.items()}
    return names.get(Registers(number, 1), f"v{number - V0}" if number >= V0 else f"s{number}")
