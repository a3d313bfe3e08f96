"""The vector ALU's floating-point instructions. Results are rounded when they are written."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dev.interpreter.integer_ops import median
from dev.interpreter.lockstep import Array, side_by_side
from dev.interpreter.vector_op import Op

RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    **{name: getattr(operator, name) for name in ("eq", "gt", "ge", "lt", "le")},
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
ROUNDINGS = {"trunc": np.trunc, "floor": np.floor, "ceil": np.ceil, "rndne": np.rint}
APPROXIMATIONS: dict[str, Callable[[Array], Array]] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsq": lambda a: 1 / np.sqrt(a),
    "exp": np.exp2,
    "log": np.log2,
    "sin": lambda a: np.sin(2 * np.pi * a),
    "cos": lambda a: np.cos(2 * np.pi * a),
}
# By its bits. A look-up takes half as long as NumPy's conversion.
with np.errstate(invalid="ignore"):
    EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


def fma(a: Array, b: Array, c: Array) -> Array:
    total: Array = np.multiply(a, b, dtype=np.float64) + c
    return total


def flush(a: Array) -> Array:
    """Zero in place of whatever is subnormal in fp32."""
    return np.where(np.abs(a) < np.finfo(np.float32).tiny, a * 0, a)


def mad(a: Array, b: Array, c: Array) -> Array:
    return flush(flush(flush(a) * flush(b)) + flush(c))


def approximate(function: Callable[[Array], Array], a: Array) -> Array:
    return flush(function(flush(a.astype(np.float64))))


def minimum(a: Array, b: Array) -> Array:
    """The one that is a number, if one is not. -0 is less than +0."""
    return np.where(np.isnan(b) | (a < b) | (a == b) & np.signbit(a), a, b)


def maximum(a: Array, b: Array) -> Array:
    return -minimum(-a, -b)


def middle(a: Array, b: Array, c: Array) -> Array:
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum(minimum(a, b), c), median(a, b, c))


def to_integer(dtype: str, a: Array) -> Array:
    limits = np.iinfo(dtype)
    clipped: Array = np.clip(np.nan_to_num(a.astype(np.float64)), limits.min, limits.max)
    return clipped.astype(dtype)


def in_class(a: Array, classes: Array) -> Array:
    """The bits are signalling NaN, quiet NaN, then from -infinity up to +infinity."""
    limits, size = np.finfo(a.dtype), np.abs(a)
    rank = (size > 0).astype(int) + (size >= limits.tiny) + np.isinf(size)
    quiet = (a.view(f"u{a.itemsize}") >> limits.nmant - 1 & 1).astype(int)
    found: Array = (
        classes >> np.where(np.isnan(a), quiet, np.where(np.signbit(a), 5 - rank, 6 + rank)) & 1 == 1
    )
    return found


def fix_quotient(quotient: Array, divisor: Array, dividend: Array) -> Array:
    """The kernel's own quotient, but IEEE's where v_div_scale would have scaled, or for 0, inf and NaN."""
    exact = dividend / divisor
    sizes = np.abs(side_by_side(exact, divisor, dividend).astype(np.float64))
    ordinary = ((sizes > 2.0**-90) & (sizes < 2.0**90)).all(axis=2)
    return np.where(ordinary, np.copysign(quotient, exact), exact)


def pack(low: Array, high: Array) -> Array:
    return side_by_side(low, high).view(np.uint32)[..., 0]


def half_toward_zero(a: Array) -> Array:
    nearest = a.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(a), np.nextafter(nearest, np.float16(0)), nearest)


def dot2(a: Array, b: Array, c: Array) -> Array:
    products = EVERY_HALF.take(a.view(np.uint16)) * EVERY_HALF.take(b.view(np.uint16))
    total: Array = products[:, ::2] + products[:, 1::2] + c
    return total


def flush_halves(words: Array) -> Array:
    """Zero in place of each subnormal in pairs of fp16."""
    halves = words.view(np.uint16)
    return np.where(halves & 0x7C00, halves, halves & 0x8000).view(np.uint32)


def flushing_dot2(a: Array, b: Array, c: Array) -> Array:
    return flush(dot2(flush_halves(a), flush_halves(b), c))


def from_bf16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def dot2_bf16(a: Array, b: Array, c: Array) -> Array:
    products = from_bf16(a.view(np.uint16)).astype(np.float64) * from_bf16(b.view(np.uint16))
    total: Array = products[:, ::2] + products[:, 1::2] + c
    return total


def to_bf16(a: Array) -> Array:
    """The bits of the nearest, with ties to even."""
    fraction, exponent = np.frexp(a)
    nearest: Array = np.ldexp(np.rint(fraction * 256), exponent - 8).astype(np.float32)
    return (nearest.view(np.uint32) >> 16).astype(np.uint16)


def dot2_in_bf16(a: Array, b: Array, c: Array) -> Array:
    """It takes every subnormal for zero."""
    left, right = (flush(from_bf16(each.view(np.uint16))) for each in (a, b))
    products = left.astype(np.float64) * right
    return to_bf16(flush(products[:, ::2] + products[:, 1::2] + flush(from_bf16(c))))


def dot4_fp8(a: Array, b: Array, c: Array) -> Array:
    """E4M3, whose largest magnitude is NaN. Shifted, it is an fp16 of 1/256 its value."""
    left, right = (each.view(np.uint8).astype(np.uint16) for each in (a, b))
    left, right = (
        np.where(bits & 127 == 127, np.nan, 256 * EVERY_HALF.take((bits & 128) << 8 | (bits & 127) << 7))
        for bits in (left, right)
    )
    products = left * right
    total: Array = products.reshape(len(products), -1, 4).sum(axis=2) + c
    return total


def negated(relation: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    return ~relation(a, b)


def unsigned_byte(index: int, a: Array) -> Array:
    return a >> 8 * index & 255


def by_width(n: int) -> Iterator[tuple[str, Op]]:
    t = f"f{n}"
    one, two, three = (
        partial(Op, f"{t} =" + f" {t}" * count, keeps_other_half=count == 3) for count in (1, 2, 3)
    )
    for name, relation in RELATIONS.items():
        yield f"v_cmp_{name}_{t}", Op(f"mask = {t} {t}", relation)
        yield (
            f"v_cmp_{'u' if name == 'o' else 'n' + name}_{t}",
            Op(f"mask = {t} {t}", partial(negated, relation)),
        )
    yield f"v_cmp_class_{t}", Op(f"mask = {t} u32", in_class)
    yield from ((f"v_{name}_{t}", one(function)) for name, function in ROUNDINGS.items())
    yield f"v_add_{t}", two(operator.add)
    yield f"v_mul_{t}", two(operator.mul)
    yield f"v_min_{t}", two(minimum)
    yield f"v_max_{t}", two(maximum)
    yield f"v_fract_{t}", one(lambda a: np.minimum(a - np.floor(a), 1 - np.finfo(a.dtype).epsneg))
    whole = min(n, 32)
    yield f"v_ldexp_{t}", Op(f"{t} = {t} i{whole}", np.ldexp)
    yield f"v_frexp_mant_{t}", one(lambda a: np.frexp(a)[0])
    yield f"v_frexp_exp_i{whole}_{t}", Op(f"i{whole} = {t}", lambda a: np.frexp(a)[1] * np.isfinite(a))
    for kind in "ui":
        yield f"v_cvt_{t}_{kind}{whole}", Op(f"{t} = {kind}{whole}", lambda a: a)
        yield (
            f"v_cvt_{kind}{whole}_{t}",
            Op(f"{kind}{whole} = {t}", partial(to_integer, f"{kind}{whole // 8}")),
        )
    if n == 64:
        return
    yield from ((f"v_{name}_{t}", one(partial(approximate, f))) for name, f in APPROXIMATIONS.items())
    yield f"v_sub_{t}", two(operator.sub)
    yield f"v_subrev_{t}", two(lambda a, b: b - a)
    yield f"v_fma_{t}", three(fma)
    yield f"v_min3_{t}", three(lambda a, b, c: minimum(minimum(a, b), c))
    yield f"v_max3_{t}", three(lambda a, b, c: maximum(maximum(a, b), c))
    yield f"v_minmax_{t}", three(lambda a, b, c: maximum(minimum(a, b), c))
    yield f"v_maxmin_{t}", three(lambda a, b, c: minimum(maximum(a, b), c))
    yield from ((f"v_{name}_{t}", three(fma)) for name in ("fmaak", "fmamk"))
    yield f"v_fmac_{t}", Op(f"{t} = {t} {t} old", fma)
    yield f"v_med3_{t}", three(middle)
    yield f"v_div_fixup_{t}", three(fix_quotient)


CONVERSIONS = (("f16", "f32"), ("f32", "f16"), ("f32", "f64"), ("f64", "f32"))

OPS = {
    **{name: op for n in (16, 32, 64) for name, op in by_width(n)},
    **{f"v_cvt_{to}_{of}": Op(f"{to} = {of}", lambda a: a) for to, of in CONVERSIONS},
    **{f"v_cvt_f32_ubyte{index}": Op("f32 = u32", partial(unsigned_byte, index)) for index in range(4)},
    **{f"v_{name}_f32": Op("f32 = f32 f32 f32", mad) for name in ("mad", "madak", "madmk")},
    "v_mac_f32": Op("f32 = f32 f32 old", mad),
    "v_fma_legacy_f16": Op("f16 = f16 f16 f16", fma),
    "v_rcp_iflag_f32": Op("f32 = f32", partial(approximate, np.reciprocal)),
    "v_div_scale_f32": Op(
        "f32 mask = f32 f32 f32", lambda a, divisor, dividend: (a, np.zeros(a.shape, bool))
    ),
    "v_div_fmas_f32": Op("f32 = f32 f32 f32", fma),
    "v_pack_b32_f16": Op("u32 = f16 f16", pack),
    "v_cvt_pkrtz_f16_f32": Op("u32 = f32 f32", lambda a, b: pack(half_toward_zero(a), half_toward_zero(b))),
    "v_dot2_f32_f16": Op("f32 = halves halves f32", dot2),
    "v_dot2_f32_bf16": Op("f32 = u32 u32 f32", dot2_bf16),
    "v_dot2c_f32_f16": Op("f32 = halves halves old", dot2),
    "v_dot4_f32_fp8_fp8": Op("f32 = u32 u32 f32", dot4_fp8),
    "v_dot2_f16_f16": Op("f16 = halves halves f16", dot2),
    "v_dot2_bf16_bf16": Op("u16 = u32 u32 u16", dot2_in_bf16),
}
FLUSHING = {name: replace(OPS[name], compute=flushing_dot2) for name in ("v_dot2_f32_f16", "v_dot2c_f32_f16")}
