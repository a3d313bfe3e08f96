"""Vector sources and destinations with their modifiers: sign, parts of a register and clamping."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dev.interpreter.faults import Unsupported
from dev.interpreter.lockstep import Array, Lanes
from dev.interpreter.operands import Operands, Type
from dev.interpreter.wave import Wave

Reader = Callable[[Wave], Array]
Writer = Callable[[Wave, Array, Lanes], None]  # Takes the values, and which lanes get theirs.

DECORATED = re.compile(r"(?P<neg>-(?![\d.])|neg\()?(?P<abs>\||abs\()?(?P<sext>sext\()?(?P<operand>.*?)[|)]*")


@dataclass(frozen=True)
class Part:
    """Some bits of a 32-bit register."""

    offset: int
    width: int

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.offset

    def half(self, type: Type) -> int | None:
        """The one half of a register that an operand of this type has here, if it has only one."""
        return self.offset // 16 if min(self.width, type.bits) <= 16 else None

    def of(self, bits: Array, *, sign_extended: bool) -> Array:
        at_top = bits << 32 - self.offset - self.width
        part: Array = (at_top.view(np.int32) if sign_extended else at_top) >> 32 - self.width
        return part.view(np.uint32)


WHOLE = Part(0, 32)
HALVES = (Part(0, 16), Part(16, 16))
PARTS = {"DWORD": WHOLE, "WORD_0": HALVES[0], "WORD_1": HALVES[1]} | {
    f"BYTE_{n}": Part(8 * n, 8) for n in range(4)
}


def then(read: Reader, change: Callable[[Array], Array]) -> Reader:
    return lambda wave: change(read(wave))


def source(
    operands: Operands,
    text: str,
    type: Type,
    part: Part = WHOLE,
    shuffle: Callable[[Wave, Array], Array] | None = None,
) -> Reader:
    """A reader of an operand such as -|v3|, as a vector of its type."""
    match = DECORATED.fullmatch(text)
    if not match:
        raise Unsupported(f"unknown operand {text}")
    raw = operands.lanes(match["operand"], type, part.half(type))
    read = (lambda wave: shuffle(wave, raw(wave))) if shuffle else raw
    sign, dtype = 1 << type.bits - 1, type.dtype
    if part != WHOLE:
        read = then(read, lambda bits: part.of(bits, sign_extended=bool(match["sext"])))
    if type.bits == 16:
        read = then(read, lambda bits: bits.astype(np.uint16))
    if match["abs"]:
        read = then(read, lambda bits: bits & sign - 1)
    if match["neg"]:
        read = then(read, lambda bits: bits ^ sign)
    return read if type.kind == "u" else lambda wave: read(wave).view(dtype)


def destination(
    operands: Operands, text: str, type: Type, part: Part = WHOLE, rest: str = "UNUSED_PAD"
) -> Writer:
    """A writer that rounds or cuts values to `type`. `rest` says what becomes of the bits outside `part`."""
    half = part.half(type) if rest == "UNUSED_PRESERVE" else None
    first = operands.use(text, type.registers, vector=True, write=True, half=half)
    dtype, unsigned = type.dtype, type.unsigned

    def put(wave: Wave, number: int, bits: Array, lanes: Lanes) -> None:
        wave.v[number] = lanes.choose(bits.astype(np.uint32, copy=False), wave.v[number])

    def write(wave: Wave, values: Array, lanes: Lanes) -> None:
        put(wave, first, values.astype(dtype, copy=False).view(unsigned), lanes)

    def write_pair(wave: Wave, values: Array, lanes: Lanes) -> None:
        bits: Array = values.astype(dtype, copy=False).view(unsigned)
        put(wave, first, bits, lanes)
        put(wave, first + 1, bits >> 32, lanes)

    def write_part(wave: Wave, values: Array, lanes: Lanes) -> None:
        bits: Array = values.astype(dtype).view(unsigned).astype(np.uint32)
        bits = Part(0, part.width).of(bits, sign_extended=rest == "UNUSED_SEXT") << part.offset
        if rest == "UNUSED_PRESERVE":
            bits = bits | wave.v[first] & (part.mask ^ WHOLE.mask)
        put(wave, first, bits, lanes)

    return write_pair if type.bits == 64 else write if part == WHOLE else write_part


def clamped(
    operands: Operands, compute: Callable[..., Array], type: Type, *, saturates: bool = False
) -> Callable[..., Array]:
    """`compute`, clamped if the instruction asks. A clamp that does not apply is left to be refused."""
    if type.kind != "f":
        if not (saturates and operands.flag("clamp")):
            return compute
        limits = np.iinfo(type.dtype.name)
        return lambda *values: np.clip(
            compute(*(each.astype(np.int64) for each in values)), limits.min, limits.max
        )
    if not operands.flag("clamp"):
        return compute
    return lambda *values: np.fmin(np.fmax(compute(*values), 0), 1)
