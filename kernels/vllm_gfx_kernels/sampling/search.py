"""Finds the best logits of a row by bisection, reading only the groups that can hold them.

A key is an integer that orders logits as their values do. A NaN's key is above infinity's.
"""

import triton
import triton.language as tl

GROUP = tl.constexpr(64)  # Neighbouring logits that share a maximum.
CHUNK = tl.constexpr(64)  # The groups that a workgroup reads at once.


@triton.constexpr_function
def infinity(dtype):
    """The key of that value."""
    return {"fp16": 0x7C00, "bf16": 0x7F80, "fp32": 0x7F800000}[dtype.name]


@triton.jit
def key_of(values):
    if values.dtype == tl.float32:
        bits = values.to(tl.int32, bitcast=True)
        size = bits & 0x7FFFFFFF
    else:
        bits = values.to(tl.int16, bitcast=True).to(tl.int32)
        size = bits & 0x7FFF
    return tl.where((bits < 0) & (size <= infinity(values.dtype)), -size, size)


@triton.jit
def value_of(keys, dtype: tl.constexpr):
    size = tl.abs(keys)
    if dtype != tl.float32:
        size = size.to(tl.int16)
    values = size.to(dtype, bitcast=True).to(tl.float32)
    return tl.where(keys < 0, -values, values)


@triton.jit
def mass(values, peak, scale):
    """Relative to that of `peak`. `scale` is 1 over the temperature."""
    return tl.exp2((values.to(tl.float32) - peak) * (scale * 1.4426950408889634))


@triton.jit
def middle(low, high):
    """Rounded up. Their sum might overflow."""
    return (low | high) - ((low ^ high) >> 1)


@triton.jit
def list_groups(maxima, wanted, top, listed, dtype: tl.constexpr):
    """Lists the `wanted` best groups, and any that tie. Returns the least of their maxima, and their count."""
    low, high = tl.full([], 1 - infinity(dtype), tl.int32), top
    while low < high:
        key = middle(low, high)
        is_enough = tl.sum((maxima >= key).to(tl.int32)) >= wanted
        low, high = tl.where(is_enough, key, low), tl.where(is_enough, high, key - 1)
    is_listed = (maxima >= low).to(tl.int32)
    tl.store(listed + tl.cumsum(is_listed) - 1, tl.arange(0, maxima.shape[0]), is_listed > 0)
    tl.debug_barrier()
    return low, tl.sum(is_listed)


@triton.jit
def chunk(row, size, listed, count, start):
    """The tokens and the logits of some of the listed groups."""
    places = start + tl.arange(0, CHUNK)
    groups = tl.load(listed + places, places < count, 0)
    tokens = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    return tokens, tl.load(row + tokens, (places < count)[:, None] & (tokens < size), float("-inf"))


@triton.jit
def measure(row, size, listed, count, key, peak, scale):
    """The mass of the logits from `key` up. With no `scale`, their count."""
    total, least = tl.zeros([CHUNK, GROUP], tl.float32), value_of(key, row.dtype.element_ty)
    for start in range(0, count, CHUNK):
        _, values = chunk(row, size, listed, count, start)
        each = 1.0 if scale is None else mass(values, peak, scale)
        total += tl.where(values.to(tl.float32) < least, 0.0, each)
    return tl.sum(tl.sum(total, 1))


@triton.jit
def highest(row, size, listed, count, low, high, wanted, peak, scale):
    """The highest key from `low` to `high` whose measure is at least `wanted`, or else `low`."""
    while low < high:
        key = middle(low, high)
        is_enough = measure(row, size, listed, count, key, peak, scale) >= wanted
        low, high = tl.where(is_enough, key, low), tl.where(is_enough, high, key - 1)
    return low


@triton.jit
def ranks(is_counted):
    """How many of a chunk's counted logits come before each, and how many there are."""
    ones = is_counted.to(tl.int32)
    in_group = tl.sum(ones, 1)
    return (tl.cumsum(in_group) - in_group)[:, None] + tl.cumsum(ones, 1) - ones, tl.sum(in_group)
