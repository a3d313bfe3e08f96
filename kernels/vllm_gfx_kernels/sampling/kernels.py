"""The three launches of top-k and top-p, and the counts that follow a verification of drafts.

`requests` has each row's place in `temperatures`, `top_ks` and `top_ps`. Any of those may be None.
"""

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
    mass,
    measure,
    ranks,
    value_of,
)

PER_BATCH = ("requests", "spoiled")


@triton.jit
def temperature_of(temperatures, requests, index):
    """A greedy request's logits are left as they are."""
    temperature = 1.0
    if temperatures is not None:
        temperature = tl.load(temperatures + tl.load(requests + index))
        temperature = tl.where(temperature == 0.0, 1.0, temperature)
    return temperature


@triton.jit(do_not_specialize_on_alignment=PER_BATCH[:1])
def gfx_logits_maxima(
    logits, stride, size, requests, temperatures, maxima, masses, blank, GROUPS: tl.constexpr
):
    """Each group's highest key, and its mass relative to that. `blank` has the logits' strides, and gets -inf."""
    index = tl.program_id(1).to(tl.int64)
    groups = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    tokens = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    values = tl.load(logits + index * stride + tokens, tokens < size, float("-inf"))
    keys = tl.max(key_of(values), 1)
    tl.store(maxima + index * GROUPS + groups, keys)
    if masses is not None:
        scale = 1 / temperature_of(temperatures, requests, index)
        each = mass(values, value_of(keys, values.dtype)[:, None], scale)
        tl.store(masses + index * GROUPS + groups, tl.sum(tl.where(each > 0, each, 0.0), 1))
    if blank is not None:
        tl.store(blank + index * stride + tokens, float("-inf"), tokens < stride)


@triton.jit
def first_kept(row, size, listed, count, key, dropped):
    """Of the tokens that tie at `key`, the one after the first `dropped`, or else the last."""
    first, seen = 0, 0
    for start in range(0, count, CHUNK):
        tokens, values = chunk(row, size, listed, count, start)
        ties = key_of(values) == key
        before, found = ranks(ties)
        first = tl.maximum(first, tl.max(tl.where(ties & (seen + before <= dropped), tokens, 0)))
        seen += found
    return first


@triton.jit
def cut_of(row, size, maxima, top, masses, listed, top_k, top_p, scale):
    """The least key that is kept, and the first token that is kept of those that tie there."""
    dtype: tl.constexpr = row.dtype.element_ty
    peak, first, total = value_of(top, dtype), 0, 0.0
    wanted = tl.where(top_k < size, top_k, CHUNK)
    key, count = list_groups(maxima, wanted, top, listed, dtype)
    if top_k < size:
        key = highest(row, size, listed, count, key, top, top_k, None, None)
        total = measure(row, size, listed, count, key, peak, scale)
    else:
        total = tl.sum(masses * mass(value_of(maxima, dtype), peak, scale))
        while (key > 1 - infinity(dtype)) & (
            measure(row, size, listed, count, key, peak, scale) < top_p * total
        ):
            wanted, top = 4 * wanted, key - 1
            key, count = list_groups(maxima, wanted, top, listed, dtype)
    if top_p < 1:
        key = highest(row, size, listed, count, key, top, top_p * total, peak, scale)
        spare = measure(row, size, listed, count, key, peak, scale) - top_p * total
        each = mass(value_of(key, dtype), peak, scale)
        if (spare >= each) & (each > 0):
            first = first_kept(row, size, listed, count, key, (spare / each).to(tl.int32))
    return key, first


@triton.jit(do_not_specialize_on_alignment=PER_BATCH)
def gfx_logits_cut(
    logits,
    stride,
    size,
    requests,
    temperatures,
    top_ks,
    top_ps,
    maxima,
    masses,
    listed,
    cuts,
    spoiled,
    GROUPS: tl.constexpr,
):
    """A workgroup for each row. With `spoiled`, it marks a row that is not finite, and sets it to zero."""
    index = tl.program_id(0).to(tl.int64)
    row, groups = logits + index * stride, tl.arange(0, GROUPS)
    INFINITY: tl.constexpr = infinity(logits.dtype.element_ty)
    is_group = groups * GROUP < size
    keys = tl.load(maxima + index * GROUPS + groups, is_group, -INFINITY)
    top = tl.max(keys)
    is_spoiled = tl.abs(top) >= INFINITY
    if spoiled is not None:
        tl.store(spoiled + index, is_spoiled.to(tl.int32))
        if is_spoiled:
            for start in range(0, size, CHUNK * GROUP):
                tokens = start + tl.arange(0, CHUNK * GROUP)
                tl.store(row + tokens, 0.0, tokens < size)
    if cuts is not None:
        request = tl.load(requests + index)
        top_k, top_p = tl.load(top_ks + request), tl.load(top_ps + request)
        scale = 1 / temperature_of(temperatures, requests, index)
        key, first = -INFINITY, 0
        if ((top_k < size) | (top_p < 1)) & (not is_spoiled):
            own = tl.load(masses + index * GROUPS + groups, is_group, 0.0)
            key, first = cut_of(row, size, keys, top, own, listed + index * GROUPS, top_k, top_p, scale)
        tl.store(cuts + 2 * index, key)
        tl.store(cuts + 2 * index + 1, first)


@triton.jit(do_not_specialize_on_alignment=PER_BATCH[:1])
def gfx_logits_keep(logits, stride, size, requests, temperatures, cuts, out):
    index = tl.program_id(1).to(tl.int64)
    tokens = tl.program_id(0) * CHUNK * GROUP + tl.arange(0, CHUNK * GROUP)
    values = tl.load(logits + index * stride + tokens, tokens < size)
    keys, key, first = key_of(values), tl.load(cuts + 2 * index), tl.load(cuts + 2 * index + 1)
    is_kept = (keys > key) | ((keys == key) & (tokens >= first))
    values = values.to(tl.float32)
    if temperatures is not None:
        values /= temperature_of(temperatures, requests, index)
    tl.store(out + index * size + tokens, tl.where(is_kept, values, float("-inf")), tokens < size)


@triton.jit(do_not_specialize_on_alignment=("spoiled", "starts", "counts"))
def gfx_spoiled_requests(spoiled, starts, counts, out):
    request = tl.program_id(0)
    start, total = tl.load(starts + request), 0
    for row in range(tl.load(counts + request)):
        total += tl.load(spoiled + start + row)
    tl.store(out + request, total)


@triton.jit(do_not_specialize=("bonus",), do_not_specialize_on_alignment=("requests", "starts", "verified"))
def gfx_count_drafts(drafts, requests, starts, bonus, drafted, verified, WIDTH: tl.constexpr):
    index, places = tl.program_id(0), tl.arange(0, triton.next_power_of_2(WIDTH))
    tokens = tl.load(drafts + tl.load(requests + index) * WIDTH + places, places < WIDTH, -1)
    count = tl.sum((tokens != -1).to(tl.int32))
    tl.store(drafted + index, count)
    tl.store(
        verified + index, tl.minimum(count, tl.load(starts + index + 1) - tl.load(starts + index) - bonus)
    )
