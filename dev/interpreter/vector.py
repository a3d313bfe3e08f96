"""Runs the vector ALU's tables in each encoding: plain, VOP3, SDWA and DPP."""

import re
from collections.abc import Callable

from dev.interpreter import dpp, float_ops, integer_ops
from dev.interpreter.faults import Unsupported
from dev.interpreter.lockstep import Array, Lanes, bits_of, mask_of
from dev.interpreter.operands import F16, Operands, Type, split_signature
from dev.interpreter.vector_io import (
    HALVES,
    PARTS,
    WHOLE,
    Part,
    Reader,
    Writer,
    clamped,
    destination,
    source,
)
from dev.interpreter.vector_op import Op
from dev.interpreter.wave import Action, Wave

OPS = integer_ops.OPS | float_ops.OPS
HALF_OF_REGISTER = re.compile(r"\.[lh]\b")


def mask_source(operands: Operands, text: str) -> Reader:
    read = operands.scalar(text, operands.mask)
    return lambda wave: bits_of(read(wave), wave.lanes)


def mask_destination(operands: Operands, text: str) -> Writer:
    """Disabled lanes get a 0. v_cmpx writes EXEC too."""
    write = operands.scalar_writer(text, operands.mask.registers)
    narrows = operands.opcode.startswith("v_cmpx")

    def run(wave: Wave, values: Array, lanes: Lanes) -> None:
        mask = mask_of(values & lanes.on)
        write(wave, mask)
        if narrows:
            wave.set_exec(mask)

    return run


def named_part(operands: Operands, modifier: str) -> Part:
    name = operands.modifiers.pop(modifier, "DWORD")
    if name not in PARTS:
        raise Unsupported(f"unknown modifier {modifier}:{name}")
    return PARTS[name]


def selected_parts(operands: Operands, op: Op) -> tuple[list[Part], Part, str]:
    """The part of each source and of the destination, and what becomes of the destination's other bits."""
    results, sources = split_signature(op.signature)
    if operands.instruction.mnemonic.endswith("_sdwa"):
        parts = [named_part(operands, f"src{index}_sel") for index in range(len(sources))]
        return parts, named_part(operands, "dst_sel"), operands.modifiers.pop("dst_unused", "UNUSED_PAD")
    # A half is chosen by op_sel, or from gfx11 on by a register's name, such as v3.h.
    is_narrow = any(name.endswith("16") for name in results + sources)
    selected = operands.numbers("op_sel", len(sources) + 1) if is_narrow else [0] * (len(sources) + 1)
    written, *read = [".h" in text for text in operands.left] + [False]
    operands.left = [HALF_OF_REGISTER.sub("", text) for text in operands.left]
    parts = [HALVES[1] if selected[n] or read[n] else WHOLE for n in range(len(sources))]
    writes_high = selected[-1] or written
    if results[0].endswith("16") and (op.keeps_other_half or writes_high or operands.chip.generation >= 10):
        return parts, HALVES[writes_high], "UNUSED_PRESERVE"
    return parts, WHOLE, "UNUSED_PAD"


def arithmetic(operands: Operands) -> Action:
    op = OPS[operands.opcode.replace("v_cmpx", "v_cmp")]
    if operands.chip.flushes_16_bit_products:
        op = float_ops.FLUSHING.get(operands.opcode, op)
    results, sources = split_signature(op.signature)
    if operands.opcode.startswith("v_cmpx") and operands.chip.generation >= 10:
        operands.left.insert(0, "null")
    parts, written_part, rest = selected_parts(operands, op)
    targets = [operands.take() for _ in results]
    shuffle = dpp.shuffle(operands) if operands.instruction.mnemonic.endswith("_dpp") else None

    def reader(index: int, name: str) -> Reader:
        if name == "mask":
            return mask_source(operands, operands.take())
        if name == "halves":
            return operands.lanes(operands.take(), F16)
        if name == "old":
            return source(operands, targets[0], Type.named(results[0]), written_part)
        moved = shuffle.read if shuffle and index == 0 else None
        return source(operands, operands.take(), Type.named(name), parts[index], moved)

    def writer(text: str, name: str) -> Writer:
        if name == "mask":
            return mask_destination(operands, text)
        return destination(operands, text, Type.named(name), written_part, rest)

    readers = [reader(index, name) for index, name in enumerate(sources)]
    write, *others = (writer(text, name) for text, name in zip(targets, results, strict=True))
    compute = op.compute
    if "mask" not in results:
        compute = clamped(operands, compute, Type.named(results[0]), saturates=op.saturates)

    def run(wave: Wave) -> None:
        lanes = shuffle.written(wave) if shuffle else wave.enabled
        values = compute(*[read(wave) for read in readers])
        if others:
            values, carry = values
            others[0](wave, carry, lanes)
        write(wave, values, lanes)

    return run


BUILDERS: dict[str, Callable[[Operands], Action]] = dict.fromkeys(
    [*OPS, *(name.replace("v_cmp", "v_cmpx") for name in OPS if name.startswith("v_cmp"))], arithmetic
)
