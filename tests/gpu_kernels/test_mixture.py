"""The two launches of a MoE's decode, as their host code makes them, against float64. Inputs are random."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import silu

from dev.audit.hip_budgets import leeway
from dev.fake_gpu import hip_host
from gpu_kernels.products import assert_close, each_dtype, each_kind, held, in_float16, integers
from vllm_gfx_card.quantized_weights import matrix
from vllm_gfx_card.reference import normal
from vllm_gfx_kernels.quantized import rounding
from vllm_gfx_kernels.quantized.mixture import Activation

NO_SHARED = None, None, None, None
both_chips = pytest.mark.also_for("gfx1030")


def up(target, weights, x, choices, activation, bias=None, expert_map=None, shared=NO_SHARED[:3]):
    routing = choices, expert_map, int(activation)
    operands = *in_float16(target, x), *weights.on().operands(), bias, *routing, *shared
    return hip_host.call("quantized_moe_up", *operands, target=target)


def down(target, weights, x, choices, factors, bias=None, expert_map=None, shared=NO_SHARED, dtype=None):
    routing = choices, factors, expert_map, (dtype or x.dtype) == torch.bfloat16
    operands = *in_float16(target, x), *weights.on().operands(), bias, *routing, *shared
    return hip_host.call("quantized_moe_down", *operands, target=target)


def products(weights, x, choices, bias, expert_map):
    """Each choice's product, the sum of its terms' sizes, and whether its expert is here."""
    local = held(choices, len(weights.values), expert_map)
    chosen, inputs = weights.exact()[local], x.double().repeat_interleave(len(local) // len(x), 0)[..., None]
    added = torch.zeros(1) if bias is None else bias[local].double()
    sizes = (chosen.abs() @ inputs.abs())[..., 0] + added.abs()
    return (chosen @ inputs)[..., 0] + added, sizes, (local >= 0)[:, None]


def check_activated(result, both, sizes, activation):
    """An error in one factor is magnified by the other."""
    if activation == Activation.SILU:
        (gate, value), sizes = both.chunk(2, -1), sum(sizes.chunk(2, -1))
        exact = silu(gate) * value
    else:
        gate, value = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7) + 1
        exact, sizes = gate * torch.sigmoid(1.702 * gate) * value, sizes[:, ::2] + sizes[:, 1::2]
    assert_close(result, exact, sizes * (gate.abs() + value.abs()), False)


def check_up(target, weights, x, choices, activation, bias=None, expert_map=None, **shared):
    call = up(target, weights, x, choices, activation, bias, expert_map, **shared)
    both, sizes, is_held = products(weights, x, choices, bias, expert_map)
    check_activated(call.result[0], both * is_held, sizes * is_held, activation)
    assert call.counts.memory.written == sum(each.nbytes for each in call.result if each is not None)
    return call


def check_down(target, weights, x, choices, bias=None, expert_map=None, **rest):
    factors = normal(*choices.shape, seed=2)
    call = down(target, weights, x, choices, factors, bias, expert_map, **rest)
    parts, sizes, is_held = products(weights, x, choices, bias, expert_map)
    shares = factors.flatten()[:, None] * is_held
    sums = (each.unflatten(0, choices.shape).sum(1) for each in (parts * shares, sizes * shares.abs()))
    assert_close(call.result[0], *sums, False)
    assert call.counts.memory.written == sum(each.nbytes for each in call.result if each is not None)
    return call


@each_kind
def test_every_format(chip, kind):
    """Groups of 32 are as in gpt-oss, with activations that are large enough to meet its limits."""
    as_gpt_oss = kind["group"] == 32
    activation = Activation.SWIGLU_OAI if as_gpt_oss else Activation.SILU
    dtype = torch.bfloat16 if as_gpt_oss else torch.float16
    weights, choices = matrix(4, 64, 384, **kind, dtype=dtype), integers([[3, 0], [2, 3]])
    x, bias = (4 * normal(2, 384, seed=1)).to(dtype), normal(4, 64, seed=3).to(dtype)
    assert check_up(chip, weights, x, choices, activation, bias).result[0].dtype == torch.float16
    call = check_down(chip, weights, normal(4, 384, seed=1).half(), choices, bias, dtype=dtype)
    assert call.result[0].dtype == dtype


def test_bfloat16_keeps_its_range(chip):
    weights, choices = matrix(2, 32, 128, group=32, dtype=torch.bfloat16), integers([[1, 0]])
    activated = check_up(chip, weights, normal(1, 128, seed=1).bfloat16() * 1e4, choices, Activation.SILU)
    assert activated.result[0].abs().max() > 1e7
    check_down(chip, weights, (normal(2, 128, seed=1) * torch.tensor([[1e9], [3e8]])).bfloat16(), choices)


@pytest.mark.parametrize("inputs", [96, 1024], ids=["whole-rows", "split-rows"])
@pytest.mark.parametrize("expert_map", [None, [-1, 1, -1, 0]], ids=["all-experts", "some-experts"])
def test_an_expert_that_is_not_held_adds_nothing(chip, expert_map, inputs):
    choices, weights = integers([[1, -1, 0], [3, 4, 2**31 - 1]]), matrix(2, 32, inputs, group=32, zeros=True)
    optional = normal(2, 32, seed=3).half(), expert_map and integers(expert_map)
    check_up(chip, weights, normal(2, inputs, seed=1).half(), choices, Activation.SILU, *optional)
    x = normal(6, inputs, seed=1).half()
    check_down(chip, weights, x, choices, *optional)


@pytest.mark.parametrize(("top_k", "inputs"), [(1, 3072), (4, 3072), (10, 1024), (16, 64)])
def test_any_number_of_choices_and_rows_that_end_early(chip, top_k, inputs):
    weights, choices = matrix(3, 20, inputs, group=32), integers([[n % 3 for n in range(top_k)]])
    check_down(chip, weights, normal(top_k, inputs, seed=1).half(), choices, normal(3, 20, seed=3).half())


def plain(rows, columns, is_rounded, seed):
    """A shared expert's matrix: its two operands, and its exact values."""
    weight = (normal(rows, columns, seed=seed) * columns**-0.5).half()
    if not is_rounded:
        return (weight, None), weight.double()
    made = rounding.to_int8(weight)
    exact = (made.weights.double() - 128) * made.scales.double().repeat_interleave(made.group_columns, 1)
    return (made.weights, made.scales), exact


@pytest.mark.parametrize(
    ("tokens", "inputs", "shared_rows", "is_rounded"),
    [(1, 1024, 96, False), (3, 96, 160, False), (3, 96, 160, True), (2, 1024, 32, True)],
)
@both_chips
def test_a_shared_expert_joins_both_launches(chip, tokens, inputs, shared_rows, is_rounded):
    weights, choices = matrix(2, 64, inputs, group=32, zeros=True), integers([[1, 0]] * tokens)
    x, (operands, exact) = normal(tokens, inputs, seed=1).half(), plain(shared_rows, inputs, is_rounded, 4)
    (gate, _), exact_gate = plain(1, inputs, False, 5)
    _, activated, gates = check_up(
        chip, weights, x, choices, Activation.SILU, shared=(*operands, gate)
    ).result
    check_activated(activated, x.double() @ exact.T, x.double().abs() @ exact.abs().T, Activation.SILU)
    torch.testing.assert_close(gates.double(), torch.sigmoid(x.double() @ exact_gate[0]), rtol=1e-5, atol=0)

    shared_x, (operands, exact) = (
        normal(tokens, shared_rows, seed=6).half(),
        plain(64, shared_rows, is_rounded, 7),
    )
    x = normal(2 * tokens, inputs, seed=1).half()
    _, out = check_down(chip, weights, x, choices, shared=(*operands, shared_x, gates)).result
    gated = shared_x.double() * gates[:, None]
    assert_close(out, gated @ exact.T, gated.abs() @ exact.abs().T, False)


@each_dtype
def test_a_token_of_nans_stays_so_and_leaves_the_other_alone(chip, dtype):
    weights, choices = matrix(2, 32, 128, group=32, dtype=dtype), integers([[1], [1]])
    x, factors = normal(2, 128, seed=1).to(dtype), torch.ones(2, 1)

    def results():
        activated = [up(chip, weights, x, choices, each).result[0] for each in Activation]
        return [*activated, down(chip, weights, x, choices, factors).result[0]]

    clean = results()
    x[1, 3] = torch.nan
    for before, after in zip(clean, results(), strict=True):
        assert torch.equal(after[0], before[0]) and after[1].isnan().all()


def test_no_launch_depends_on_the_routing():
    """A graph replays the launches that it captured, on buffers that hold other values."""
    x, choices, factors = normal(2, 128, seed=1).half(), integers([[0], [2]]), normal(2, 1, seed=2)
    product = x, None, *matrix(4, 32, 128, group=128).on().operands(), None, choices

    def launches():
        first = hip_host.plan("quantized_moe_up", *product, None, 1, *NO_SHARED[:3])[1]
        second = hip_host.plan("quantized_moe_down", *product, factors, None, False, *NO_SHARED)[1]
        return [replace(each, arguments=each.arguments[1:]) for each in (first, second)]

    captured = launches()
    choices.copy_(integers([[3], [-1]]))
    factors.zero_()
    assert launches() == captured


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": 0}, "no activation 0"),
        ({"gate": None}, "come together"),
        ({"gate": torch.ones(2, 128).half()}, "gate_weights must be"),
        ({"weights": torch.ones(48, 128).half()}, "shared expert of 48 rows"),
        ({"weights": torch.ones(32, 64).half()}, "shared_weights must be"),
        ({"weights": torch.ones(32, 128).bfloat16()}, "shared_weights must be contiguous Half"),
        ({"scales": torch.ones(32, 1).half()}, "shared_weights must be contiguous Byte"),
        ({"scales": torch.ones(32, 3).half()}, "in 3 groups"),
    ],
)
def test_operands_that_the_first_kernel_would_misread_are_refused(change, message):
    x, ones = torch.ones(1, 128).half(), torch.ones(32, 128).half()
    product = x, None, *matrix(1, 32, 128, group=128).on().operands(), None, integers([[0]]), None
    good = {"activation": 1, "weights": ones, "scales": None, "gate": x}
    with pytest.raises(RuntimeError, match=message):
        hip_host.plan("quantized_moe_up", *product, *(good | change).values())


@pytest.mark.parametrize(
    ("rows", "top_k", "shared", "message"),
    [
        (17, 17, NO_SHARED, "at most 16"),
        (1, 2, NO_SHARED, "a row for each choice"),
        (1, 1, (torch.ones(32, 64).half(), None, None, None), "needs its activations"),
        (
            1,
            1,
            (torch.ones(32, 64).half(), None, torch.ones(1, 32).half(), torch.ones(1)),
            "shared_x must be",
        ),
    ],
)
def test_so_are_those_of_the_second(rows, top_k, shared, message):
    product = torch.ones(rows, 128).half(), None, *matrix(1, 32, 128, group=128).on().operands(), None
    routing = integers([[0] * top_k]), torch.ones(1, top_k), None
    with pytest.raises(RuntimeError, match=message):
        hip_host.plan("quantized_moe_down", *product, *routing, False, *shared)


def test_the_budget_for_one_token():
    """Qwen3.5-35B-A3B's shapes. Every 32 rows cost the same, so 32 stand for all."""
    choices = integers([list(range(8))])
    first, second = (matrix(8, 32, inputs, group=128, zeros=True) for inputs in (2048, 512))
    calls = (
        check_up("gfx906", first, normal(1, 2048, seed=1).half(), choices, Activation.SILU),
        check_down("gfx906", second, normal(8, 512, seed=1).half(), choices),
    )
    for call, weights in zip(calls, (first, second), strict=True):
        stored = weights.on().weights.nbytes
        assert call.counts.vector_instructions / stored * 1024 <= 75 * leeway()
        assert call.counts.buffers["argument 2"].read == stored
