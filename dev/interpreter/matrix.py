"""The matrix units: RDNA's WMMA, CDNA's MFMA, and the dot product whose signs are modifiers.

A lane holds part of one row of A and of one column of B. A product is summed in float64 and rounded once.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dev.interpreter import registers
from dev.interpreter.faults import Unsupported
from dev.interpreter.float_ops import from_bf16
from dev.interpreter.lockstep import LANE, Array, side_by_side
from dev.interpreter.operands import U32, Operands
from dev.interpreter.vector_io import Reader, destination
from dev.interpreter.wave import Action, Wave

# The numbers in a lane's registers.
ELEMENTS: dict[str, Callable[[Array], Array]] = {
    "f32": lambda words: words.view(np.float32),
    "f16": lambda words: words.view(np.float16),
    "bf16": lambda words: from_bf16(words.view(np.uint16)),
    "i8": lambda words: words.view(np.int8),
    "u8": lambda words: words.view(np.uint8),
}
BYTES = {"f32": 4, "f16": 2, "bf16": 2, "iu8": 1}


def words(operands: Operands, count: int) -> Reader:
    """An operand of `count` registers, which lie along a third axis. A constant fills them all."""
    text = operands.take()
    if count == 1 or not registers.parse(text):
        read = operands.lanes(text)
        return lambda wave: side_by_side(*[read(wave)] * count)
    first = operands.use(text, count, vector=True)
    return lambda wave: side_by_side(*wave.v[first : first + count])


def signs(operands: Operands) -> list[str]:
    return ["i8" if is_signed else "u8" for is_signed in operands.numbers("neg_lo", 3)[:2]]


def spread_out(packed: Reader, places: Reader, key: int) -> Reader:
    """A sparse operand with its zeros. Each four of its numbers have two that are stored, and 4 bits to place them."""

    def read(wave: Wave) -> Array:
        stored, number = packed(wave).view(np.uint16), np.arange(8)
        where = number // 2 * 4 + (places(wave)[..., None] >> 16 * key + 2 * number & 3)
        stored, where = np.broadcast_arrays(stored, where)
        whole = np.zeros((*stored.shape[:2], 16), np.uint16)
        np.put_along_axis(whole, where, stored, axis=2)
        return whole.view(np.uint32)

    return read


def product(size: int, depth: int, element: str, operands: Operands, is_sparse: bool = False) -> Action:
    """D = A B + C, where D is `size` by `size`. Every lane takes part, whatever EXEC says."""
    chip, is_integer = operands.chip, element == "iu8"
    is_doubled = chip.generation == 11  # Both halves of the wave hold the whole of A and B.
    inputs = size * depth * BYTES[element] // 4 // (size if is_doubled else chip.lanes)
    outputs, dtype = size * size // chip.lanes, np.int32 if is_integer else np.float32
    first = operands.use(result := operands.take(), outputs, vector=True, write=True)
    if is_sparse:  # C is D itself.
        operands.left.insert(2, result)
    a, b, c = (words(operands, count) for count in (inputs >> is_sparse, inputs, outputs))
    if is_sparse:
        a = spread_out(a, operands.lanes(operands.take()), operands.number("index_key"))
    kinds = signs(operands) if is_integer else [element] * 2
    saturates = is_integer and operands.flag("clamp")

    lane, register = LANE[: chip.lanes, None], np.arange(outputs)
    rows = {
        9: register // 4 * 4 * (64 // size) + lane // size * 4 + register % 4,
        11: 2 * register + lane // size,
        12: lane // size * 8 + register,
    }[chip.generation]

    def lines(held: Array, kind: str) -> Array:
        """The rows of A or the columns of B. Their elements come in the same order, so it does not matter."""
        if is_doubled:
            if not np.array_equal(held[:, :size], held[:, size:]):
                raise Unsupported("the two halves of the wave give WMMA different operands")
            held = held[:, :size]
        numbers = ELEMENTS[kind](held)
        if chip.flushes_16_bit_products and kind != "f32":
            numbers = np.where(np.abs(numbers) < np.finfo(numbers.dtype).tiny, 0, numbers)
        numbers = numbers.astype(np.float64)
        return numbers.reshape(len(held), -1, size, numbers.shape[2]).swapaxes(1, 2).reshape(-1, size, depth)

    def run(wave: Wave) -> None:
        whole = lines(a(wave), kinds[0]) @ lines(b(wave), kinds[1]).swapaxes(1, 2)
        total = whole[:, rows, lane % size] + c(wave).view(dtype)
        if is_integer:
            total = (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int64)
        bits = total.astype(dtype).view(np.uint32)
        wave.v[first : first + outputs] = [bits[..., index].copy() for index in range(outputs)]

    return run


def dot4(operands: Operands) -> Action:
    write = destination(operands, operands.take(), U32)
    a, b, c = words(operands, 1), words(operands, 1), operands.lanes(operands.take())
    left, right = (ELEMENTS[kind] for kind in signs(operands))
    return lambda wave: write(
        wave, (left(a(wave)).astype(np.int64) * right(b(wave))).sum(axis=2) + c(wave), wave.enabled
    )


BUILDERS: dict[str, Callable[[Operands], Action]] = {
    **{f"v_wmma_f32_16x16x16_{element}": partial(product, 16, 16, element) for element in ("f16", "bf16")},
    **{
        f"v_swmmac_f32_16x16x32_{element}": partial(product, 16, 32, element, is_sparse=True)
        for element in ("f16", "bf16")
    },
    "v_wmma_i32_16x16x16_iu8": partial(product, 16, 16, "iu8"),
    **{
        f"v_mfma_f32_{size}x{size}x{depth}{element}": partial(product, size, depth, element)
        for size, depth, element in ((32, 8, "f16"), (16, 16, "f16"), (32, 4, "bf16"), (16, 8, "bf16"))
    },
    **{f"v_mfma_f32_{n}x{n}x{256 // n}bf16_1k": partial(product, n, 256 // n, "bf16") for n in (16, 32)},
    **{f"v_mfma_f32_{n}x{n}x{64 // n}f32": partial(product, n, 64 // n, "f32") for n in (16, 32)},
    "v_dot4_i32_iu8": dot4,
}
