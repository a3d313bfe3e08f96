"""The experts' launches, for a decode and for a listed batch, against float64. Inputs are random."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.functional import gelu, pad, silu

from gpu_kernels.products import (
    GROUPED,
    KINDS,
    activations,
    assert_close,
    each_dtype,
    each_precision,
    each_variant,
    held,
    integers,
    listed,
    magnitudes_of,
    without_subnormals,
)
from vllm_gfx_card.quantized_weights import Kind, matrix
from vllm_gfx_card.reference import normal
from vllm_gfx_kernels.quantized import launch, mixture
from vllm_gfx_kernels.quantized.launch import Activation, Beside, Choices, Product
from vllm_gfx_kernels.quantized.layout import Decoder, Matrix

each_routing = pytest.mark.parametrize("is_listed", [False, True], ids=["by-choice", "listed"])
every_product = pytest.mark.also_for("gfx1100", "gfx1201")
each_map = pytest.mark.parametrize("expert_map", [None, [-1, 1, -1, 0]], ids=["all-experts", "some-experts"])


class Plain:
    """16-bit weights, whose rows are padded as vLLM's are."""

    def __init__(self, *shape, dtype=torch.float16, seed=4):
        values = without_subnormals((normal(*shape, seed=seed) * shape[-1] ** -0.5).to(dtype))
        self.values = pad(values, (0, 8))[..., :-8]

    def on(self):
        return Matrix.plain(self.values)

    def exact(self):
        return self.values.double()


def products(weights, x, choices, bias, expert_map, rounds):
    """Each choice's product and the sum of its terms' sizes, which are zeros where its expert is elsewhere."""
    local = held(choices, len(weights.values), expert_map)
    inputs = x.double().repeat_interleave(len(local) // len(x), 0)[..., None]
    added = torch.zeros(1) if bias is None else bias[local].double()
    sizes = (magnitudes_of(weights, rounds)[local] @ inputs.abs())[..., 0] + added.abs()
    return (
        each * (local >= 0)[:, None] for each in ((weights.exact()[local] @ inputs)[..., 0] + added, sizes)
    )


def activated(both, sizes, activation):
    """An error in one factor is magnified by the other."""
    if not activation:
        return both, sizes
    if activation == Activation.SWIGLU_OAI:
        gate, value = both[:, ::2].clamp(max=7), both[:, 1::2].clamp(-7, 7) + 1
        exact, sizes = gate * torch.sigmoid(1.702 * gate) * value, sizes[:, ::2] + sizes[:, 1::2]
    else:
        (gate, value), sizes = both.chunk(2, -1), sum(sizes.chunk(2, -1))
        exact = (silu if activation == Activation.SILU else partial(gelu, approximate="tanh"))(gate) * value
    return exact, sizes * (gate.abs() + value.abs())


def check(
    weights, x, choices, is_listed, activation=Activation.NONE, bias=None, expert_map=None, rounds=False
):
    experts = len(weights.values if expert_map is None else expert_map)
    routing = listed(choices, experts, expert_map) if is_listed else Choices(choices, expert_map)
    factors = None if activation else normal(choices.numel(), seed=2)
    result = mixture.product(x, Product(weights.on(), bias, rounds, activation), routing, factors)
    exact, sizes = activated(*products(weights, x, choices, bias, expert_map, rounds), activation)
    shares = 1 if factors is None else factors[:, None].double()
    assert_close(result, exact * shares, sizes * abs(shares))
    return result


def check_sum(weights, x, choices, bias=None, expert_map=None, rounds=False, beside=None):
    factors, routing = normal(choices.numel(), seed=2), Choices(choices, expert_map)
    result = launch.few(x, Product(weights.on(), bias, rounds), routing, factors, sums=True, beside=beside)
    parts, sizes = products(weights, x, choices, bias, expert_map, rounds)
    shared = parts * factors[:, None], sizes * factors.abs()[:, None]
    assert_close(result, *(each.unflatten(0, choices.shape).sum(1) for each in shared))


@each_variant
def test_every_variant(calls, make, rounds):
    weights, choices = make(3, 48, 256), integers([[2, 0], [1, 2]])
    x, bias = activations(4, 256, rounds=rounds, weights=weights), normal(3, 48, seed=3).half()
    check(weights, x[:2], choices, True, Activation.SILU, bias, rounds=rounds)
    check_sum(weights, x, choices, bias, rounds=rounds)


@each_routing
@pytest.mark.parametrize("activation", Activation)
@every_product
def test_every_activation(calls, activation, is_listed):
    """The activations are large enough to meet gpt-oss's limits, and the last block is not full."""
    weights, choices = matrix(4, 80, 160, group=32, kind=Kind.MXFP4), integers([[3, 0], [2, 3]])
    bias = normal(4, 80, seed=3).bfloat16()
    result = check(weights, 4 * activations(2, 160, torch.bfloat16), choices, is_listed, activation, bias)
    assert calls[-1].counts.memory.written == result.nbytes


@each_dtype
@pytest.mark.also_for("gfx1201")
def test_experts_in_16_bits(calls, dtype):
    weights, choices = Plain(3, 80, 200, dtype=dtype), integers([[2, 0], [1, 2]])
    check(
        weights, activations(2, 200, dtype), choices, False, Activation.SILU, normal(3, 80, seed=3).to(dtype)
    )
    check_sum(weights, activations(4, 200, dtype), choices)


@each_routing
def test_bfloat16_keeps_its_range(calls, is_listed):
    weights, choices = matrix(2, 32, 128, group=32, dtype=torch.bfloat16), integers([[1, 0]])
    x = activations(1, 128, torch.bfloat16) * 1e4
    assert check(weights, x, choices, is_listed, Activation.SILU).abs().max() > 1e7
    check_sum(weights, (normal(2, 128, seed=1) * torch.tensor([[1e9], [3e8]])).bfloat16(), choices)


@each_map
def test_an_expert_that_is_not_held_adds_nothing(calls, expert_map):
    choices, weights = integers([[1, -1, 0], [3, 4, 2**31 - 1]]), matrix(2, 32, 352, group=32, zeros=True)
    optional = normal(2, 32, seed=3).half(), expert_map and integers(expert_map)
    for activation in Activation:
        check(weights, activations(2, 352), choices, False, activation, *optional)
    check_sum(weights, activations(6, 352), choices, *optional)


@each_precision
@every_product
def test_an_expert_fills_several_tiles_and_one_that_is_elsewhere_gives_zeros(calls, rounds):
    choices = integers([[1, 0], [2, 1]] * 5 + [[1, 0]] * 27)
    weights, bias = matrix(2, 40, 384, group=128, zeros=True), normal(2, 40, seed=3).half()
    x = activations(len(choices), 384, rounds=rounds, weights=weights)
    check(weights, x, choices, True, bias=bias, expert_map=integers([-1, 1, 0]), rounds=rounds)


@pytest.mark.parametrize(("top_k", "inputs"), [(1, 3072), (4, 3072), (10, 1024), (11, 128), (22, 64)])
def test_any_number_of_choices_and_rows_that_end_early(calls, top_k, inputs):
    weights, choices = matrix(3, 20, inputs, group=32), integers([[n % 3 for n in range(top_k)]])
    check_sum(weights, activations(top_k, inputs), choices, normal(3, 20, seed=3).half())


@pytest.mark.parametrize(
    ("routed", "shared", "tokens", "dtype", "rounds"),
    [
        ("int4-g128-zeros", None, 1, torch.float16, False),
        ("int4-g32", None, 3, torch.bfloat16, False),
        ("int4-g32-zeros", "INT8-g128", 5, torch.float16, False),
        ("int4-g128-zeros", "INT8-g128", 3, torch.bfloat16, True),
        ("FP8-g128", "FP8-g128", 2, torch.bfloat16, False),
        ("Q4_K", "INT8-g32", 3, torch.float16, True),
    ],
    ids=str,
)
@pytest.mark.also_for("gfx1201")
def test_a_shared_expert_joins_both_launches(calls, routed, shared, tokens, dtype, rounds):
    weights, choices = KINDS[routed](2, 64, 256, dtype=dtype), integers([[1, 0]] * tokens)
    own, gate = (
        (GROUPED[shared] if shared else Plain)(160, 256, dtype=dtype),
        Plain(1, 256, dtype=dtype, seed=5),
    )
    assert own.on().decoder.can_join(weights.on().decoder)
    x = activations(tokens, 256, dtype, rounds, weights)
    exact = x.double() @ own.exact().T, x.double().abs() @ magnitudes_of(own, rounds).T

    first = Beside(x.new_empty(tokens, 80), x, own.on(), torch.empty(tokens), gate.values)
    product = Product(weights.on(), None, rounds, Activation.SILU)
    result = launch.few(x, product, Choices(choices), beside=first)
    assert_close(result, *activated(*products(weights, x, choices, None, None, rounds), Activation.SILU))
    assert_close(first.out, *activated(*exact, Activation.SILU))
    torch.testing.assert_close(
        first.gates.double(), torch.sigmoid(x.double() @ gate.exact()[0]), rtol=1e-5, atol=0
    )
    assert calls[-1].counts.memory.written == result.nbytes + first.out.nbytes + first.gates.nbytes

    second = Beside(x.new_empty(tokens, 160), x, own.on(), first.gates)
    check_sum(weights, x.repeat(2, 1), choices, rounds=rounds, beside=second)
    assert_close(second.out, *(each * first.gates[:, None] for each in exact))


def test_the_host_joins_exactly_the_formats_that_the_launcher_offers(calls):
    x, choices = activations(1, 256), Choices(integers([[0]]))
    routed = [make(1, 16, 256).on() for make in (Plain, KINDS["MXFP4"], KINDS["Q6_K"])]
    for stack in routed:
        for own in (make(16, 256).on() for make in (Plain, *KINDS.values())):
            beside = Beside(x.new_empty(1, 16), x, own, torch.ones(1))
            if own.decoder.can_join(stack.decoder):
                launch.few(x, Product(stack), choices, beside=beside)
            else:
                with pytest.raises(RuntimeError, match="cannot join"):
                    launch.few(x, Product(stack), choices, beside=beside)


@each_dtype
def test_a_token_of_nans_stays_so_and_leaves_the_other_alone(calls, dtype):
    stack, choices = matrix(2, 32, 128, group=32, dtype=dtype).on(), Choices(integers([[1], [1]]))
    x = activations(2, 128, dtype)

    def results():
        return [launch.few(x, Product(stack, activation=each), choices) for each in Activation]

    clean = results()
    x[1, 3] = torch.nan
    for before, after in zip(clean, results(), strict=True):
        assert torch.equal(after[0], before[0]) and after[1].isnan().all()


@each_routing
def test_no_launch_depends_on_the_routing(calls, is_listed):
    """A graph replays the launches that it captured, on buffers that hold other values."""
    weights, x = matrix(4, 32, 128, group=128), activations(2, 128)
    for choices in ([[0], [2]], [[3], [3]]):
        check(weights, x, integers(choices), is_listed)
    shapes = [replace(each.launch, arguments=[]) for each in calls]
    assert shapes[: len(shapes) // 2] == shapes[len(shapes) // 2 :]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gate_weights": torch.ones(2, 128).half()}, r"plain weights must be Half \[1, 128\]"),
        ({"matrix": Matrix.plain(torch.ones(32, 64).half())}, r"plain weights must be Half \[32, 128\]"),
        ({"matrix": Matrix.plain(torch.ones(32, 128).bfloat16())}, "plain weights must be Half"),
        ({"matrix": Matrix.plain(torch.ones(128, 32).half().T)}, "in whole rows"),
        ({"matrix": replace(matrix(32, 128, group=32).on(), decoder=Decoder.INT4_128)}, "scales must be"),
        ({"gates": torch.ones(2)}, "gates must be"),
        ({"x": torch.ones(2, 128).half()}, "a row for each token"),
        ({"x": torch.ones(1, 128).bfloat16()}, "the same type"),
    ],
)
def test_a_shared_expert_that_the_kernel_would_misread_is_refused(calls, change, message):
    x = torch.ones(1, 128).half()
    good = Beside(x.new_empty(1, 16), x, Matrix.plain(torch.ones(32, 128).half()), torch.ones(1), x)
    product = Product(matrix(1, 32, 128, group=128).on(), activation=Activation.SILU)
    with pytest.raises(RuntimeError, match=message):
        launch.few(x, product, Choices(integers([[0]])), beside=replace(good, **change))
