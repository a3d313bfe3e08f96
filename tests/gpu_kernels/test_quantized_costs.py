"""What the kernels for packed weights cost, in instructions and in the time model."""

from itertools import pairwise

import pytest

from dev.audit.hip_budgets import leeway
from dev.counts import weights
from dev.counts.weights import unfilled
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


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(("shape", "group"), [((3584, 18944), 64), ((2880, 4096), 32), ((1152, 896), 128)])
@pytest.mark.parametrize("target", ["gfx906", "gfx1151"])
def test_a_token_never_costs_a_quarter_more_with_the_next(target, shape, group, rounds):
    """These are the counts at which the kernel or the number of tiles changes."""
    matrix = unfilled(*shape, group=group)
    for counts in (
        (1, 2, 3, 4, 5),
        (8, 9),
        (12, 13),
        (16, 17),
        (32, 33),
        (48, 49),
        (64, 65),
        (96, 97),
        (128, 129),
    ):
        each = [weights.linear(target, matrix, tokens, rounds).us / tokens for tokens in counts]
        assert all(after <= 1.25 * before for before, after in pairwise(each)), (counts, each)
