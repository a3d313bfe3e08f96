"""A linear layer's kernels, as their launchers start them, against float64. Inputs are random."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.audit.hip_budgets import leeway, spilling
from dev.fake_gpu import hip_host, our_hip
from gpu_kernels.products import (
    GROUPED,
    KINDS,
    activations,
    assert_close,
    each_dtype,
    each_kind,
    each_precision,
    each_variant,
    magnitudes_of,
    without_subnormals,
)
from vllm_gfx import codeobject
from vllm_gfx_card.quantized_weights import Kind, matrix
from vllm_gfx_card.reference import normal
from vllm_gfx_kernels.quantized import geometry, launch, layout
from vllm_gfx_kernels.quantized.launch import Product
from vllm_gfx_kernels.quantized.layout import Decoder

FP16_MAX = 65504
each_kernel = pytest.mark.parametrize("kernel", [launch.few, launch.many], ids=["few", "many"])
every_product = pytest.mark.also_for("gfx1100", "gfx1201")


def check(calls, kernel, weights, x, bias=None, rounds=False):
    result = kernel(x, Product(weights.on(), bias, rounds))
    exact = x.double() @ weights.exact().T + (0 if bias is None else bias.double())
    assert_close(result, exact, x.double().abs() @ magnitudes_of(weights, rounds).T)
    assert calls[-1].counts.memory.written == result.nbytes


@each_variant
@every_product
def test_every_variant(calls, make, rounds):
    for kernel, tokens, dtype in ((launch.few, 3, torch.bfloat16), (launch.many, 19, torch.float16)):
        weights, bias = make(40, 512, dtype=dtype), normal(40, seed=2).to(dtype)
        check(calls, kernel, weights, activations(tokens, 512, dtype, rounds, weights), bias, rounds)


@each_precision
@pytest.mark.parametrize("tokens", [1, 2, 4, 5, 15, 16, 17, 33, 65])
@every_product
def test_every_count_of_tokens(calls, tokens, rounds):
    dtype = torch.bfloat16 if tokens % 2 else torch.float16
    weights = matrix(72, 352, group=32, zeros=True, dtype=dtype)
    check(
        calls,
        launch.few if tokens <= 4 else launch.many,
        weights,
        activations(tokens, 352, dtype, rounds, weights),
        None,
        rounds,
    )


@pytest.mark.parametrize("teams", [(1, 1), (3, 1), (8, 1), (2, 2), (1, 4)], ids=str)
@every_product
def test_every_shape_of_workgroup(calls, teams, monkeypatch):
    monkeypatch.setattr(geometry, "few_teams", lambda *_: teams[0] * teams[1])
    monkeypatch.setattr(geometry, "many_teams", lambda *_: teams)
    weights = matrix(132, 640, group=128, zeros=True)
    for kernel in (launch.few, launch.many):
        check(calls, kernel, weights, activations(7, 640), normal(132, seed=2).half())


@each_kernel
@pytest.mark.parametrize("group", [32, 128])
def test_rounding_moves_an_activation_by_at_most_half_a_step(calls, kernel, group):
    """The identity gives the rounded activations back, in float16."""
    eye = layout.pack(Kind.INT8, (torch.eye(256) + 128).byte(), torch.ones(256, 256 // group).half())
    x = (normal(3, 256, seed=1) * normal(1, 256, seed=2).exp()).half()
    x[2, :128] = 0
    step = x.double().unflatten(1, (-1, group)).abs().amax(-1).repeat_interleave(group, 1) / 127
    error = (kernel(x, Product(eye, rounds=True)).double() - x.double()).abs()
    assert (error <= step / 2 + x.abs() * 2**-10).all()
    assert (error / step)[:2].mean() > 0.2


@each_kernel
@each_precision
@pytest.mark.parametrize("name", ["int4-g128-zeros", "FP8-g32", "MXFP4"])
def test_bfloat16_keeps_its_range(calls, kernel, name, rounds):
    weights = GROUPED[name](16, 256, dtype=torch.bfloat16)
    sizes = torch.tensor([-100.0, 0, 20, 100]).exp2()[:, None]
    x = (activations(4, 256, torch.float32, rounds, weights) * sizes).bfloat16()
    if not rounds:
        x[2, 7] = 1e9
    result = kernel(x, Product(weights.on(), rounds=rounds))
    torch.testing.assert_close(result.double(), x.double() @ weights.exact().T, rtol=2**-7, atol=0)


@each_kernel
@pytest.mark.parametrize("kind", [Kind.INT4, Kind.INT8, Kind.FP8, Kind.MXFP4])
@pytest.mark.also_for("gfx90a")
def test_weights_of_any_size_keep_their_bits(calls, kernel, kind):
    """Each row has a size of its own, and its groups grow or shrink by up to 2^14 along it."""
    weights = matrix(128, 512, group=32, kind=kind, dtype=torch.bfloat16)
    rows, groups = weights.scales.shape
    slopes = torch.arange(rows)[:, None] % 3 - 1
    powers = torch.arange(rows)[:, None] * 37 % 101 - 70 + slopes * (torch.arange(groups) - 1)
    scales = weights.scales + powers if kind == Kind.MXFP4 else weights.scales * 2.0**powers
    weights, x = replace(weights, scales=scales.to(weights.scales.dtype)), normal(3, 512, seed=1).bfloat16()
    error = kernel(x, Product(weights.on())) - x.double() @ weights.exact().T
    assert (error.abs() <= weights.exact().norm(dim=1) * 2**-6).all()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 70),
    st.integers(1, 9),
    st.sampled_from([32, 64, 96, 128, 256]),
    st.sampled_from([Kind.INT4, Kind.INT8, Kind.FP8]),
    st.data(),
)
def test_any_size(rows, groups, group, kind, data):
    tokens, zeros, by_row, rounds = data.draw(st.tuples(st.integers(1, 9), *[st.booleans()] * 3))
    inputs = groups * group - 8 * by_row
    weights = matrix(
        rows, inputs, group=-1 if by_row else group, zeros=zeros and kind == Kind.INT4, kind=kind
    )
    x = activations(tokens, inputs, rounds=rounds, weights=weights)
    with hip_host.running("gfx906") as calls:
        check(calls, lambda x, own: launch.linear(x, own.matrix, rounds=rounds), weights, x, None, rounds)


@each_kernel
def test_an_fp8_block_may_end_early(calls, kernel):
    check(calls, kernel, matrix(136, 352, group=128, kind=Kind.FP8), activations(2, 352))


@each_kernel
@pytest.mark.also_for("gfx1030")
def test_sums_that_pass_fp16s_range_on_the_way(calls, kernel):
    """Each row's halves are equal, and the activations' nearly opposite."""
    half = matrix(16, 1024, group=32)
    weights = replace(
        half,
        values=half.values.repeat(1, 2),
        scales=half.scales.repeat(1, 2) * 8,
        group_of_input=torch.arange(2048) // 32,
    )
    first = normal(1, 1024, seed=1).sign() * FP16_MAX
    assert (first.double() @ weights.exact()[:, :1024].T).abs().max() > 4 * FP16_MAX
    check(calls, kernel, weights, torch.cat([first, -first * 0.99], dim=1).half())


@each_kernel
@pytest.mark.parametrize("group", [32, 128])
def test_a_weight_at_its_zero_point_ignores_a_huge_activation(calls, kernel, group):
    weights = matrix(16, 256, group=group, zeros=True)
    x = without_subnormals(normal(1, 256, seed=1).half() / 100)
    weights.values[:, 5], x[0, 5] = weights.zeros[:, 0], FP16_MAX
    check(calls, kernel, weights, x)


@each_kernel
@each_dtype
@each_precision
@every_product
def test_a_token_of_nans_stays_so_and_leaves_the_others_alone(calls, kernel, rounds, dtype):
    """vLLM pads a captured batch with whatever its buffers hold."""
    product = Product(matrix(16, 160, group=32, zeros=True, dtype=dtype).on(), rounds=rounds)
    x = activations(3, 160, dtype)
    clean = kernel(x, product)
    x[1, 3] = torch.nan
    spoiled = kernel(x, product)
    assert torch.equal(spoiled[::2], clean[::2])
    assert spoiled[1].isnan().all()


def test_an_empty_batch_launches_nothing(calls):
    weights = matrix(16, 128, group=32).on()
    assert launch.linear(torch.ones(0, 128).half(), weights).shape == (0, 16)
    assert launch.expand(weights, torch.float16, torch.ones(0)).shape == (0, 128)
    assert calls == []


@each_kind
def test_expanding(calls, make):
    weights, chosen = make(70, 768), torch.tensor([[69, 0], [17, 17]])
    for dtype, rows in ((torch.float16, None), (torch.bfloat16, chosen)):
        exact = weights.exact() if rows is None else weights.exact()[rows]
        found = launch.expand(weights.on(), dtype, rows).double()
        torch.testing.assert_close(found, exact, rtol=torch.finfo(dtype).eps / 1.99, atol=2**-25)


@pytest.mark.parametrize(("inputs", "group"), [(8, 8), (288, 96), (2056, -1)])
def test_expanding_rows_that_end_within_a_step(calls, inputs, group):
    weights = matrix(40, inputs, group=group, zeros=True)
    assert torch.equal(launch.expand(weights.on(), torch.float16), weights.exact().half())


@each_kind
def test_repacking_in_slices_changes_nothing_and_adds_few_bytes(make, monkeypatch):
    whole = [make(*stack, 48, 1024).on() for stack in ((), (3,))]
    monkeypatch.setattr(layout, "WEIGHTS_AT_ONCE", 1)
    for each, stack in zip(whole, ((), (3,)), strict=True):
        assert torch.equal(make(*stack, 48, 1024).on().weights, each.weights)
    given = vars(weights := make(48, 1024))
    minors = given.get("minors", given.get("zeros"))
    stored = 48 * 128 * weights.kind.bits + weights.scales.nbytes + (0 if minors is None else minors.nbytes)
    assert whole[0].nbytes <= stored * 1.01


def test_the_tests_reach_every_decoder():
    assert {make(16, 256).on().decoder for make in KINDS.values()} == set(Decoder) - {Decoder.PLAIN}


@each_kernel
@pytest.mark.parametrize(
    ("x", "change", "message"),
    [
        (torch.ones(1, 192), {}, "must be float16 or bfloat16"),
        (torch.ones(1, 128).half(), {}, r"weights must be contiguous Int \[1, 4, 64\]"),
        (torch.ones(2, 200).half()[:, :192], {}, "x must be a contiguous matrix"),
        (torch.ones(1, 188).half(), {}, "a multiple of 8 long"),
        (None, {"rows": 17}, r"weights must be contiguous Int \[2, 6, 64\]"),
        (None, {"scales": torch.ones(1, 3, 16, 4).half()}, r"scales must be contiguous Half \[1, 2, 16, 4\]"),
        (None, {"minors": None}, "needs minors"),
        (None, {"decoder": Decoder.SYMMETRIC_INT4_32}, "takes no minors"),
        (None, {"decoder": Decoder.INT8_32}, "weights must be"),
        (None, {"bias": torch.ones(7).half()}, "bias must be"),
    ],
)
def test_operands_that_the_kernel_would_misread_are_refused(calls, kernel, x, change, message):
    change = dict(change)
    bias, good = change.pop("bias", None), matrix(8, 192, group=32, zeros=True).on()
    with pytest.raises(RuntimeError, match=message):
        kernel(torch.ones(1, 192).half() if x is None else x, Product(replace(good, **change), bias))


@every_product
def test_no_kernel_spills(chip):
    kernels = codeobject.read(our_hip.code_object("quantized", chip))[0].kernels
    assert len(kernels) == 72
    assert [each.name for each in kernels if each.stub] + spilling(kernels) == []
    assert chip != "gfx906" or max(each.vgprs for each in kernels) <= 128 * leeway()  # Two waves a SIMD.
