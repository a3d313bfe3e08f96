"""Packed arithmetic on both halves of a register or of a pair of them, and FMA on a mix of fp16 and fp32."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dev.interpreter import registers
from dev.interpreter.faults import Unsupported
from dev.interpreter.float_ops import fma, pack
from dev.interpreter.lockstep import Array
from dev.interpreter.operands import F16, F32, U32, U64, Operands, Type, split_signature
from dev.interpreter.vector import OPS
from dev.interpreter.vector_io import HALVES, WHOLE, Part, Reader, clamped, destination, source, then
from dev.interpreter.wave import Action, Wave

PACKED = [
    *(f"{name}_f16" for name in ("add", "mul", "fma", "fmac", "min", "max")),
    *(f"{name}_{kind}16" for name in ("add", "sub", "mad", "min", "max") for kind in "ui"),
    *("mul_lo_u16", "lshlrev_b16", "lshrrev_b16", "ashrrev_i16"),
]


def both_halves(operands: Operands) -> Action:
    op = OPS[operands.opcode.replace("v_pk_", "v_")]
    (result,), sources = split_signature(op.signature)
    type, target = Type.named(result), operands.take()
    write = destination(operands, target, U32)
    texts = [target if name == "old" else operands.take() for name in sources]
    sources = [result if name == "old" else name for name in sources]
    compute = clamped(operands, op.compute, type, saturates=op.saturates)

    def half(select: str, default: int, negate: str) -> Reader:
        highs = operands.numbers(select, len(texts), default)
        negatives = operands.numbers(negate, len(texts)) if type.kind == "f" else [0] * len(texts)
        readers = []
        for text, name, high, negative in zip(texts, sources, highs, negatives, strict=True):
            read = source(operands, text, Type.named(name), HALVES[1] if high else WHOLE)
            readers.append(then(read, np.negative) if negative else read)
        return lambda wave: compute(*[read(wave) for read in readers]).astype(type.dtype)

    low, high = half("op_sel", 0, "neg_lo"), half("op_sel_hi", 1, "neg_hi")
    return lambda wave: write(wave, pack(low(wave), high(wave)), wave.enabled)


def float_of_pair(operands: Operands, text: str, is_high: int, is_negative: int = 0) -> Reader:
    """A constant is the low one, and the high one is then zero."""
    if registers.parse(text):
        read = then(operands.lanes(text, U64), lambda bits: (bits >> 32 * is_high).astype(np.uint32))
    elif is_high and text.startswith("-") and "." not in text:
        raise Unsupported(f"the high half of {text}")
    else:
        read = operands.lanes("0" if is_high else text)
    return then(read, lambda bits: (bits ^ np.uint32(is_negative << 31)).view(np.float32))


def pair(low: Array, high: Array) -> Array:
    first, second = (each.astype(np.float32).view(np.uint32).astype(np.uint64) for each in (low, high))
    return first | second << 32


def both_floats(operands: Operands) -> Action:
    op = OPS[operands.opcode.replace("v_pk_", "v_")]
    write = destination(operands, operands.take(), U64)
    texts = [operands.take() for _ in split_signature(op.signature)[1]]

    def half(select: str, default: int, negate: str) -> Reader:
        modifiers = operands.numbers(select, len(texts), default), operands.numbers(negate, len(texts))
        readers = [float_of_pair(operands, *each) for each in zip(texts, *modifiers, strict=True)]
        return lambda wave: op.compute(*[read(wave) for read in readers])

    low, high = half("op_sel", 0, "neg_lo"), half("op_sel_hi", 1, "neg_hi")
    return lambda wave: write(wave, pair(low(wave), high(wave)), wave.enabled)


def move_pair(operands: Operands) -> Action:
    """Each half of the result has a source of its own."""
    write = destination(operands, operands.take(), U64)
    low, high = (
        float_of_pair(operands, operands.take(), is_high) for is_high in operands.numbers("op_sel", 2)
    )
    return lambda wave: write(wave, pair(low(wave), high(wave)), wave.enabled)


def mixed_fma(type: Type, part: Part, operands: Operands) -> Action:
    """op_sel_hi says which sources are fp16, and op_sel which half holds them."""
    write = destination(operands, operands.take(), type, part, "UNUSED_PRESERVE")
    a, b, c = (
        source(operands, operands.take(), F16 if is_half else F32, HALVES[1] if is_half and high else WHOLE)
        for is_half, high in zip(operands.numbers("op_sel_hi", 3), operands.numbers("op_sel", 3), strict=True)
    )
    compute = clamped(operands, fma, type)

    def run(wave: Wave) -> None:
        write(wave, compute(a(wave), b(wave), c(wave)).astype(np.float32), wave.enabled)

    return run


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **{f"v_pk_{name}": both_halves for name in PACKED},
    **{f"v_pk_{name}_f32": both_floats for name in ("add", "mul", "fma")},
    "v_pk_mov_b32": move_pair,
    "v_fma_mix_f32": partial(mixed_fma, F32, WHOLE),
    "v_fma_mixlo_f16": partial(mixed_fma, F16, HALVES[0]),
    "v_fma_mixhi_f16": partial(mixed_fma, F16, HALVES[1]),
}
