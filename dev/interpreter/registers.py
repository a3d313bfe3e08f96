"""Register names and numbers. Scalar registers keep their hardware numbers; v0 is 256, and a0 is 512."""

import re
from dataclasses import dataclass

FLAT_SCRATCH, VCC, TTMP0, M0, EXEC, V0, A0 = 102, 106, 108, 124, 126, 256, 512
FILES = {"s": 0, "ttmp": TTMP0, "v": V0, "a": A0}
NUMBERED = re.compile(r"([sva]|ttmp)(?:(\d+)|\[(\d+):(\d+)\])")


@dataclass(frozen=True)
class Registers:
    """Consecutive registers."""

    first: int
    count: int

    @property
    def is_vector(self) -> bool:
        return self.first >= V0

    def bits(self, half: int | None = None) -> int:
        """A set with two bits for each register, since a load can fill one half while the other is used."""
        return (1 << 2 * self.count) - 1 << 2 * self.first if half is None else 1 << 2 * self.first + half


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
    return Registers(first + FILES[match[1]], last - first + 1)


def lowest(bits: int) -> int:
    return ((bits & -bits).bit_length() - 1) // 2


def name_one(bits: int) -> str:
    """The name of the lowest register in a set."""
    number = lowest(bits)
    names = {registers: name for name, registers in NAMED.items()}
    start, file = max((start, file) for file, start in FILES.items() if start <= number)
    return names.get(Registers(number, 1), f"{file}{number - start}")
