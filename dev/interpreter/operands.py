"""Turns one instruction's operands into readers and writers, and notes what they touch."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dev.interpreter import registers
from dev.interpreter.chip import Access, Chip
from dev.interpreter.faults import OutOfBounds, Unsupported
from dev.interpreter.lockstep import Array, Scalar, column, side_by_side, spread
from dev.interpreter.memory import LDS_APERTURE, SCRATCH_APERTURE
from dev.interpreter.registers import A0, V0, Registers
from dev.interpreter.syntax import Instruction
from dev.interpreter.wave import Wave

APERTURES = {"src_shared_base": LDS_APERTURE, "src_private_base": SCRATCH_APERTURE}


@dataclass(frozen=True)
class Type:
    """How an operand's bits are read: "u" for unsigned, "i" for signed or "f" for floating, and how many."""

    kind: str
    bits: int

    @staticmethod
    def named(name: str) -> "Type":
        return Type(name[0].replace("b", "u"), int(name[1:]))

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @property
    def unsigned(self) -> np.dtype[np.generic]:
        return np.dtype(f"u{self.bits // 8}")

    @property
    def raw(self) -> type[np.generic]:
        """What holds all of its registers."""
        return np.uint64 if self.bits == 64 else np.uint32

    @property
    def registers(self) -> int:
        return -(-self.bits // 32)


U32, U64, F16, F32 = map(Type.named, ("u32", "u64", "f16", "f32"))


def signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def constant(text: str, type: Type) -> int:
    """The bits that an inline constant or a literal puts in an operand's registers."""
    if text == "null":
        return 0
    if text in APERTURES and type.bits == 64:
        return APERTURES[text]
    try:
        if "." in text and (type.kind == "f" or type.bits >= 32):
            return int(np.array(float(text), f"f{type.bits // 8}").view(type.unsigned).item())
        value = int(text, 0)
    except ValueError:
        raise Unsupported(f"unknown operand {text}") from None
    if text.startswith("0x") and type.bits == 64 and value >> 32 == 0:
        value = {"u": value, "i": signed(value, 32), "f": value << 32}[type.kind]
    return value % (1 << 32 * type.registers)


class Operands:
    """Operands and modifiers are taken as they are understood; `finish` refuses any that are left."""

    def __init__(self, instruction: Instruction, chip: Chip, vgprs: int) -> None:
        self.chip, self.mask = chip, Type("u", chip.lanes)
        self.instruction, self.opcode, self.vgprs = instruction, instruction.opcode, vgprs
        self.left, self.modifiers = instruction.fields()
        self.reads = self.writes = 0
        self.counters: tuple[str, ...] = ()
        self.in_order = True

    def take(self) -> str:
        if not self.left:
            raise Unsupported("too few operands")
        return self.left.pop(0)

    def immediate(self) -> int:
        """The low 16 bits of the instruction, in place of however they were printed."""
        self.left, self.modifiers = [], {}
        return self.instruction.words[0] & 0xFFFF

    def flag(self, name: str) -> bool:
        return self.modifiers.pop(name, None) is not None

    def number(self, name: str, default: int = 0) -> int:
        return int(self.modifiers.pop(name, str(default)), 0)

    def numbers(self, name: str, count: int, default: int = 0) -> list[int]:
        return list(json.loads(self.modifiers.pop(name))) if name in self.modifiers else [default] * count

    def counts_on(self, *accesses: Access, in_order: bool = True) -> None:
        """Say that this is a memory instruction, whose results arrive later."""
        self.counters, self.in_order = tuple(self.chip.counters[each] for each in accesses), in_order

    def finish(self) -> None:
        if self.left or self.modifiers:
            raise Unsupported(
                f"unknown {'operand' if self.left else 'modifier'} {[*self.left, *self.modifiers][0]}"
            )

    def use(
        self, text: str, count: int, *, vector: bool, write: bool = False, half: int | None = None
    ) -> int:
        """The index, in its own file, of the first of an operand's `count` registers."""
        found = registers.parse(text)
        if not found or found != Registers(found.first, count) or found.is_vector != vector:
            raise Unsupported(f"unknown operand {text}")
        if vector and (found.first - V0) % (A0 - V0) + count > self.vgprs:
            raise OutOfBounds(f"{text} is beyond the kernel's {self.vgprs} VGPRs")
        if write:
            self.writes |= found.bits(half)
        else:
            self.reads |= found.bits(half)
        return found.first - V0 * vector

    def scalar(self, text: str, type: Type) -> Callable[[Wave], Scalar]:
        """A reader of a scalar register or constant, unsigned."""
        if not registers.parse(text):
            value = constant(text, type)
            return lambda wave: value
        first = self.use(text, type.registers, vector=False)
        return (lambda wave: wave.pair(first)) if type.bits == 64 else (lambda wave: wave.s[first])

    def column(self, text: str, type: Type) -> Callable[[Wave], Array]:
        """Likewise, as an array with one column."""
        read, raw = self.scalar(text, type), type.raw
        return lambda wave: column(read(wave), raw)

    def scalar_writer(self, text: str, count: int) -> Callable[[Wave, Scalar], None]:
        if text == "null":
            return lambda wave, value: None
        first = self.use(text, count, vector=False, write=True)
        return lambda wave, value: wave.set_scalars(first, count, value)

    def lanes(self, text: str, type: Type = U32, half: int | None = None) -> Callable[[Wave], Array]:
        """A reader of any operand's raw bits in each lane."""
        found, raw, lanes = registers.parse(text), type.raw, self.chip.lanes
        if not found:
            values = spread(constant(text, type), raw, lanes)
            return lambda wave: values
        if not found.is_vector:
            read = self.scalar(text, type)
            return lambda wave: spread(read(wave), raw, lanes)
        first = self.use(text, type.registers, vector=True, half=half)
        if type.bits == 64:
            return lambda wave: side_by_side(wave.v[first], wave.v[first + 1]).view(np.uint64)[..., 0]
        return lambda wave: wave.v[first]


def split_signature(signature: str) -> tuple[list[str], list[str]]:
    """The results and the sources of a signature such as "u32 = u32 u32"."""
    results, _, sources = signature.partition("=")
    return results.split(), sources.split()
