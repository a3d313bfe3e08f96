"""The vector ALU's integer and bitwise instructions."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from dev.interpreter.lockstep import LANE, Array, gather, side_by_side
from dev.interpreter.vector_op import Op

LANES_BELOW = (np.uint64(1) << LANE.astype(np.uint64)) - np.uint64(1)
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "gt", "ge", "lt", "le")}


def wide(a: Array) -> Array:
    return a.astype(np.uint64 if a.dtype == np.uint64 else np.int64)


def field(a: Array, offset: Array | int, width: Array | int) -> Array:
    """Some bits of each lane as an int64, sign-extended if the lanes are signed."""
    size = np.int64(1) << width
    half = size >> 1 if a.dtype.kind == "i" else 0
    part: Array = ((wide(a) >> offset) + half & size - 1) - half
    return part


def product24(a: Array, b: Array) -> Array:
    product: Array = field(a, 0, 24) * field(b, 0, 24)
    return product


def with_carry(total: Array) -> tuple[Array, Array]:
    return total, total >> 32 != 0


def mad_u64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    total = a.astype(np.uint64) * b + c
    return total, total < c


def mad_i64(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The second result is bit 64 of the exact sum."""
    product = wide(a) * b
    total = product + c
    return total, np.where((product < 0) == (c < 0), c < 0, total < 0)


def dot(width: int, a: Array, b: Array, c: Array) -> Array:
    offsets = np.arange(0, 32, width)[:, None, None]
    total: Array = (field(a, offsets, width) * field(b, offsets, width)).sum(axis=0) + c
    return total


def permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """A lane chooses among its 8 bytes, the signs of the odd ones, 0 and 255."""
    signs = (low >> 15 & 1 | low >> 23 & 1 << 8 | high << 1 & 1 << 16 | high >> 7 & 1 << 24) * 255
    choices = side_by_side(low, high, signs, np.full_like(low, 0xFF00)).view(np.uint8)
    chosen = np.minimum(selectors.view(np.uint8), 13) + np.arange(0, 16 * low.shape[1], 16).repeat(4)
    return gather(choices.reshape(len(choices), -1), chosen).view(np.uint32)


def align(high: Array, low: Array, bits: Array) -> Array:
    shifted: Array = (high.astype(np.uint64) << 32 | low) >> (bits & 31)
    return shifted


def reverse_bits(a: Array) -> Array:
    bits = np.unpackbits(a.byteswap().view(np.uint8), axis=1)
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint32)


def leading_zeros(a: Array) -> Array:
    return np.where(a == 0, -1, 32 - np.frexp(a.astype(np.float64))[1])


def median(a: Array, b: Array, c: Array) -> Array:
    middle: Array = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return middle


def by_type(kind: str, n: int) -> Iterator[tuple[str, Op]]:
    """The instructions that come signed and unsigned, in several widths."""
    t = f"{kind}{n}"
    for name, relation in RELATIONS.items():
        yield f"v_cmp_{name}_{t}", Op(f"mask = {t} {t}", relation)
    shift = f"{t} = u{min(n, 32)} {t}"
    right = f"v_ashrrev_{t}" if kind == "i" else f"v_lshrrev_b{n}"
    yield right, Op(shift, lambda by, a: a >> (by & n - 1).astype(a.dtype))
    if kind == "u":
        yield f"v_lshlrev_b{n}", Op(shift, lambda by, a: a << (by & n - 1))
    if n == 64:
        return
    two, three = f"{t} = {t} {t}", partial(Op, f"{t} = {t} {t} {t}", keeps_other_half=True)
    yield f"v_add_{t}", Op(two, operator.add, saturates=True)
    yield f"v_sub_{t}", Op(two, operator.sub, saturates=True)
    if kind == "u":
        yield f"v_subrev_{t}", Op(two, lambda a, b: b - a, saturates=True)
    yield f"v_min_{t}", Op(two, np.minimum)
    yield f"v_max_{t}", Op(two, np.maximum)
    yield f"v_min3_{t}", three(lambda a, b, c: np.minimum(np.minimum(a, b), c))
    yield f"v_max3_{t}", three(lambda a, b, c: np.maximum(np.maximum(a, b), c))
    yield f"v_med3_{t}", three(median)
    yield f"v_minmax_{t}", three(lambda a, b, c: np.maximum(np.minimum(a, b), c))
    yield f"v_maxmin_{t}", three(lambda a, b, c: np.minimum(np.maximum(a, b), c))


def by_sign(k: str) -> Iterator[tuple[str, Op]]:
    """The instructions that come signed and unsigned, in one width."""
    t, short = f"{k}32", f"{k}16"
    two, three, shorts = f"{t} = {t} {t}", f"{t} = {t} {t} {t}", f"{short} = {short} {short} {short}"
    yield f"v_mul_hi_{t}", Op(two, lambda a, b: wide(a) * b >> 32)
    yield f"v_mul_{t}_{k}24", Op(two, product24)
    yield f"v_mul_hi_{t}_{k}24", Op(two, lambda a, b: product24(a, b) >> 32)
    yield f"v_mad_{t}_{k}24", Op(three, lambda a, b, c: product24(a, b) + c)
    yield f"v_mad_{t}_{short}", Op(f"{t} = {short} {short} {t}", lambda a, b, c: wide(a) * b + c)
    yield f"v_mad_{short}", Op(shorts, lambda a, b, c: a * b + c, saturates=True, keeps_other_half=True)
    yield f"v_mad_legacy_{short}", Op(shorts, lambda a, b, c: a * b + c, saturates=True)
    yield f"v_bfe_{t}", Op(f"{t} = {t} u32 u32", lambda a, offset, width: field(a, offset & 31, width & 31))
    for width in (4, 8, 16):
        yield f"v_dot{32 // width}_{t}_{k}{width}", Op(three, partial(dot, width), saturates=k == "i")


one, two, three = (partial(Op, "u32 =" + " u32" * count) for count in (1, 2, 3))
carry_out, carry_in = partial(Op, "u32 mask = u32 u32"), partial(Op, "u32 mask = u32 u32 mask")

OPS = {
    **{name: op for kind in "ui" for n in (16, 32, 64) for name, op in by_type(kind, n)},
    **{name: op for kind in "ui" for name, op in by_sign(kind)},
    "v_mov_b32": one(lambda a: a),
    "v_not_b32": one(operator.invert),
    "v_bfrev_b32": one(reverse_bits),
    "v_ffbh_u32": one(leading_zeros),
    "v_ffbh_i32": Op("u32 = i32", lambda a: leading_zeros(np.maximum(a, ~a))),
    "v_ffbl_b32": one(lambda a: leading_zeros(reverse_bits(a))),
    "v_and_b32": two(operator.and_),
    "v_or_b32": two(operator.or_),
    "v_xor_b32": two(operator.xor),
    "v_xnor_b32": two(lambda a, b: ~(a ^ b)),
    "v_mul_lo_u32": two(operator.mul),
    "v_mul_lo_u16": Op("u16 = u16 u16", operator.mul),
    "v_bfm_b32": two(lambda width, offset: (1 << (width & 31)) - 1 << (offset & 31)),
    "v_bcnt_u32_b32": two(lambda a, b: np.bitwise_count(a) + b),
    "v_mbcnt_lo_u32_b32": two(lambda a, b: np.bitwise_count(a & LANES_BELOW[: a.shape[1]]) + b),
    "v_mbcnt_hi_u32_b32": two(lambda a, b: np.bitwise_count(a & LANES_BELOW[: a.shape[1]] >> 32) + b),
    "v_cvt_pk_u16_u32": two(lambda a, b: np.minimum(a, 0xFFFF) | np.minimum(b, 0xFFFF) << 16),
    "v_add3_u32": three(lambda a, b, c: a + b + c),
    "v_or3_b32": three(lambda a, b, c: a | b | c),
    "v_xor3_b32": three(lambda a, b, c: a ^ b ^ c),
    "v_and_or_b32": three(lambda a, b, c: a & b | c),
    "v_xad_u32": three(lambda a, b, c: (a ^ b) + c),
    "v_sad_u32": three(lambda a, b, c: np.abs(wide(a) - b) + c),
    "v_lshl_add_u32": three(lambda a, by, c: (a << (by & 31)) + c),
    "v_lshl_or_b32": three(lambda a, by, c: a << (by & 31) | c),
    "v_add_lshl_u32": three(lambda a, b, by: a + b << (by & 31)),
    "v_bfi_b32": three(lambda mask, a, b: mask & a | ~mask & b),
    "v_alignbit_b32": three(align),
    "v_alignbyte_b32": three(lambda high, low, by: align(high, low, by * 8)),
    "v_perm_b32": three(permute_bytes),
    "v_cndmask_b32": Op("u32 = u32 u32 mask", lambda a, b, chosen: np.where(chosen, b, a)),
    "v_cndmask_b16": Op("u16 = u16 u16 mask", lambda a, b, chosen: np.where(chosen, b, a)),
    "v_mov_b16": Op("u16 = u16", lambda a: a),
    "v_not_b16": Op("u16 = u16", operator.invert),
    **{
        f"v_{name.strip('_')}_b16": Op("u16 = u16 u16", getattr(operator, name))
        for name in ("and_", "or_", "xor")
    },
    **{f"v_cvt_{kind}32_{kind}16": Op(f"{kind}32 = {kind}16", lambda a: a) for kind in "ui"},
    "v_dot4c_i32_i8": Op("i32 = i32 i32 old", partial(dot, 8)),
    "v_add_co_u32": carry_out(lambda a, b: with_carry(wide(a) + b)),
    "v_sub_co_u32": carry_out(lambda a, b: with_carry(wide(a) - b)),
    "v_subrev_co_u32": carry_out(lambda a, b: with_carry(wide(b) - a)),
    "v_addc_co_u32": carry_in(lambda a, b, c: with_carry(wide(a) + b + c)),
    "v_subb_co_u32": carry_in(lambda a, b, c: with_carry(wide(a) - b - c)),
    "v_subbrev_co_u32": carry_in(lambda a, b, c: with_carry(wide(b) - a - c)),
    "v_mad_u64_u32": Op("u64 mask = u32 u32 u64", mad_u64),
    "v_mad_i64_i32": Op("i64 mask = i32 i32 i64", mad_i64),
}
