"""A residual sum and Gemma's RMS norm, alone or with a MoE layer's gate and router after it."""

import triton
import triton.language as tl

from vllm_gfx_kernels.sampling.search import key_of, value_of

NOTHING = tl.constexpr(-(2**31))


@triton.jit
def add_and_norm(values, residual, weight, normed, summed, epsilon, is_stored, HIDDEN: tl.constexpr):
    """The pointers are to one token."""
    columns = tl.arange(0, values.shape[0])
    is_real = columns < HIDDEN
    total = values.to(tl.float32) + tl.load(residual + columns, is_real, 0.0).to(tl.float32)
    scale = 1 + tl.load(weight + columns, is_real, 0.0).to(tl.float32)
    result = (total * (1 / tl.sqrt(tl.sum(total * total) / HIDDEN + epsilon)) * scale).to(values.dtype)
    tl.store(summed + columns, total, is_real & is_stored)
    tl.store(normed + columns, result, is_real & is_stored)
    return result


@triton.jit
def gfx_add_norm(first, second, residual, weight, normed, summed, epsilon, HIDDEN: tl.constexpr):
    row, columns = tl.program_id(0) * HIDDEN, tl.arange(0, triton.next_power_of_2(HIDDEN))
    values = tl.load(first + row + columns, columns < HIDDEN, 0.0)
    other = tl.load(second + row + columns, columns < HIDDEN, 0.0)
    values = (values.to(tl.float32) + other.to(tl.float32)).to(values.dtype)
    add_and_norm(values, residual + row, weight, normed + row, summed + row, epsilon, True, HIDDEN)


@triton.jit
def choose(
    logits, factors, choices, is_padding, EXPERTS: tl.constexpr, TOP_K: tl.constexpr, SUMS_TO_1: tl.constexpr
):
    """The softmax of the best logits. Of two that tie, the earlier expert wins."""
    dtype: tl.constexpr = logits.dtype.element_ty
    experts, places = (
        tl.arange(0, triton.next_power_of_2(EXPERTS)),
        tl.arange(0, triton.next_power_of_2(TOP_K)),
    )
    values = tl.load(logits + experts, experts < EXPERTS, float("-inf"), volatile=True)
    left = (key_of(values) << 16) | (0xFFFF - experts)
    chosen = tl.full(places.shape, NOTHING, tl.int32)
    peak = 0.0
    for place in tl.static_range(TOP_K):
        best = tl.max(left)
        if place == 0:
            peak = value_of(best >> 16, dtype)
        chosen, left = tl.where(places == place, best, chosen), tl.where(left == best, NOTHING, left)
    masses = tl.where(places < TOP_K, tl.exp(value_of(chosen >> 16, dtype) - peak), 0.0)
    total = tl.sum(masses) if SUMS_TO_1 else tl.sum(tl.exp(values.to(tl.float32) - peak))
    tl.store(factors + places, masses / total, places < TOP_K)
    tl.store(choices + places, tl.where(is_padding, -1, 0xFFFF - (chosen & 0xFFFF)), places < TOP_K)


@triton.jit
def gfx_route(
    x,
    residual,
    weight,
    gate,
    gate_stride,
    padding,
    arrivals,
    normed,
    summed,
    logits,
    factors,
    choices,
    epsilon,
    HIDDEN: tl.constexpr,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    SUMS_TO_1: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Each workgroup norms the token and computes ROWS of its logits. The last to finish chooses the experts."""
    part, token = tl.program_id(0), tl.program_id(1)
    row, columns = token * HIDDEN, tl.arange(0, triton.next_power_of_2(HIDDEN))
    experts, logits = part * ROWS + tl.arange(0, ROWS), logits + token * EXPERTS
    values = tl.load(x + row + columns, columns < HIDDEN, 0.0)
    is_weight = (experts < EXPERTS)[:, None] & (columns < HIDDEN)[None, :]
    weights = tl.load(gate + experts[:, None] * gate_stride + columns[None, :], is_weight, 0.0)
    values = add_and_norm(
        values, residual + row, weight, normed + row, summed + row, epsilon, part == 0, HIDDEN
    )
    tl.store(
        logits + experts,
        tl.sum(weights.to(tl.float32) * values.to(tl.float32)[None, :], 1),
        experts < EXPERTS,
    )
    tl.debug_barrier()
    if tl.atomic_add(arrivals + token, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        tl.store(arrivals + token, 0)
        is_padding = False if padding is None else tl.load(padding + token)
        choose(
            logits, factors + token * TOP_K, choices + token * TOP_K, is_padding, EXPERTS, TOP_K, SUMS_TO_1
        )
