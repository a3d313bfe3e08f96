"""What the kernels for packed weights cost, in instructions and in the time model."""

from functools import cache
from unittest.mock import patch

import pytest
import torch

from dev.audit.hip_budgets import leeway
from dev.counts import weights
from dev.counts.weights import unfilled
from dev.fake_gpu import hip_host
from vllm_gfx_kernels.quantized import geometry, launch
from vllm_gfx_kernels.quantized.layout import Format

SHAPE = 34816, 2560


@pytest.mark.parametrize(
    ("target", "rounds", "budgets"),
    [
        ("gfx906", False, {1: 70, 8: 180, 16: 315}),
        ("gfx906", True, {1: 48, 4: 60, 8: 110, 16: 200}),
        *((target, False, {1: 145, 8: 250, 16: 250}) for target in ("gfx1100", "gfx1201")),
        *((target, True, {2: 130, 8: 130, 16: 130}) for target in ("gfx1100", "gfx1201")),
    ],
    ids=str,
)
def test_a_decode_keeps_to_its_budget(target, rounds, budgets):
    matrix = unfilled(*SHAPE)
    for tokens, budget in budgets.items():
        spent = weights.linear(target, matrix, tokens, rounds).instructions / matrix.nbytes * 1024
        assert budget / 2 < spent <= budget * leeway(), tokens


@pytest.mark.parametrize(("rounds", "budget"), [(False, 250), (True, 130)])
@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_most_tokens_before_wmma_keep_to_its_budget(target, rounds, budget):
    matrix = unfilled(*weights.GATE_UP)
    spent = weights.linear(target, matrix, geometry.FEW_TOKENS, rounds).instructions / matrix.nbytes * 1024
    assert budget / 2 < spent <= budget * leeway()


@pytest.mark.parametrize(
    ("target", "rounds", "least"),
    [("gfx906", False, 1.5), ("gfx906", True, 2.8), ("gfx1100", False, 7), ("gfx1201", False, 7)],
)
def test_the_experts_prefill_is_mostly_products(target, rounds, least):
    stacks = [unfilled(32, *shape) for shape in weights.EXPERT]
    products = [(each, 32 * 64, weights.experts(target, each, 64, rounds)) for each in stacks]
    assert weights.multiply_adds(target, products) * leeway() >= least


def test_a_prefill_of_q4_k_with_wmma_is_ahead_of_llama_cpps():
    """`scripts/counts peer` gives 6.75 for llama.cpp's."""
    matrix = unfilled(4096, 4096, kind=Format.Q4_K)
    cost = weights.linear("gfx1100", matrix, 256, True)
    assert weights.multiply_adds("gfx1100", [(matrix, 256, cost)]) * leeway() >= 7.5


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("target", weights.TARGETS)
def test_one_token_nears_the_speed_of_memory(target, rounds):
    assert weights.share_of_memory(target, rounds) * leeway() >= 0.9


def edges(target, matrix, rounds):
    """The counts after which the kernel or its workgroups change, or one of its first four tiles is full.

    A later tile adds less than a quarter to the work.
    """
    with patch.object(hip_host, "execute", lambda _, __, made, *___: (made.function, made.block)):
        plans = {}
        for tokens in range(1, 129):
            with hip_host.running(target) as calls:
                launch.linear(torch.empty(tokens, matrix.columns).half(), matrix, rounds=rounds)
            plans[tokens] = calls[-1]
    for tokens in range(1, 128):
        tile = geometry.FEW_TOKENS if plans[tokens][0].endswith("few") else geometry.RECORD_TOKENS
        if plans[tokens] != plans[tokens + 1] or tokens in range(tile, 5 * tile, tile):
            yield tokens


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(
    ("target", "shape", "group"),
    [
        *((target, (1152, 896), 128) for target in weights.TARGETS),
        *((target, (2880, 4096), 32) for target in weights.TARGETS),
        *((target, (3584, 18944), 64) for target in ("gfx906", "gfx1151")),  # Long rows take minutes each.
    ],
    ids=str,
)
def test_a_token_never_costs_a_quarter_more_with_the_next(target, shape, group, rounds):
    matrix = unfilled(*shape, group=group)
    each = cache(lambda tokens: weights.linear(target, matrix, tokens, rounds).us / tokens)
    rises = {tokens: each(tokens + 1) / each(tokens) for tokens in edges(target, matrix, rounds)}
    assert max(rises.values()) <= 1.25, rises
