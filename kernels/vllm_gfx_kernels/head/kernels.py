"""Chooses the best of a row's rough logits, and computes those again from the head's own weights."""

import triton
import triton.language as tl

from vllm_gfx_kernels.sampling.search import (
    CHUNK,
    GROUP,
    chunk,
    highest,
    infinity,
    key_of,
    list_groups,
    ranks,
)


@triton.jit
def gfx_head_choose(rough, stride, size, maxima, listed, best, GROUPS: tl.constexpr, BEST: tl.constexpr):
    """A NaN counts as the best, so that it reaches the check for finite logits. -1 fills a short list."""
    index, groups = tl.program_id(0), tl.arange(0, GROUPS)
    dtype: tl.constexpr = rough.dtype.element_ty
    row, listed, best = rough + index * stride, listed + index * GROUPS, best + index * BEST
    keys = tl.load(maxima + index * GROUPS + groups, groups * GROUP < size, -infinity(dtype))
    top = tl.max(keys)
    key, count = list_groups(keys, BEST, top, listed, dtype)
    key = highest(row, size, listed, count, key, top, BEST, None, None)
    above, tied = 0, 0
    for start in range(0, count, CHUNK):
        tokens, values = chunk(row, size, listed, count, start)
        before, found = ranks(key_of(values) > key)
        tl.store(best + above + before, tokens, key_of(values) > key)
        above += found
    start = 0
    while (start < count) & (above + tied < BEST):
        tokens, values = chunk(row, size, listed, count, start)
        before, found = ranks(key_of(values) == key)
        place = above + tied + before
        tl.store(best + place, tokens, (key_of(values) == key) & (place < BEST))
        tied += found
        start += CHUNK
    places = tl.arange(0, BEST)
    tl.store(best + places, -1, places >= above + tied)


@triton.jit
def gfx_head_exact(
    x,
    x_stride,
    weight,
    weight_stride,
    bias,
    best,
    out,
    stride,
    COLUMNS: tl.constexpr,
    BEST: tl.constexpr,
    ROWS: tl.constexpr,
    IS_GATHERED: tl.constexpr,
):
    """`weight` is the head, or else it has been gathered and has a row for each place in `best`."""
    index = tl.program_id(1)
    places = index * BEST + tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tokens = tl.load(best + places)
    columns = tl.arange(0, triton.next_power_of_2(COLUMNS))[None, :]
    values = tl.load(x + index * x_stride + columns, columns < COLUMNS, 0.0).to(tl.float32)
    rows = tl.maximum(tokens, 0).to(tl.int64)
    own = places if IS_GATHERED else rows
    weights = tl.load(weight + own[:, None] * weight_stride + columns, columns < COLUMNS, 0.0).to(tl.float32)
    logits = tl.sum(weights * values, 1)
    if bias is not None:
        logits += tl.load(bias + rows).to(tl.float32)
    tl.store(out + index * stride + tokens, logits, tokens >= 0)
