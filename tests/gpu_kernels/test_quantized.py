"""The 4-bit and 8-bit kernels, as their host code launches them, against float64. Inputs are random."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.audit.hip_budgets import leeway, spilling
from dev.fake_gpu import hip_host, our_hip
from gpu_kernels.products import (
    KINDS,
    assert_close,
    each_dtype,
    each_kind,
    held,
    in_float16,
    integers,
    tiles_of,
)
from vllm_gfx import codeobject
from vllm_gfx_card.quantized_weights import Kind, matrix
from vllm_gfx_card.reference import normal

FP16_MAX = 65504
BUDGETS = {Kind.INT4: 75, Kind.INT8: 50, Kind.FP8: 50, Kind.MXFP4: 90}


def run(target, operator, x, weights, *rest):
    return hip_host.call(operator, *in_float16(target, x), *weights.on().operands(), *rest, target=target)


def check_dense(target, weights, x, bias=None, tiled=False):
    call = run(target, "quantized_gemm", x, weights, bias, tiled)
    exact = x.double() @ weights.exact().T + (0 if bias is None else bias.double())
    assert_close(call.result, exact, x.double().abs() @ weights.exact().abs().T, tiled)
    assert call.counts.memory.written == call.result.nbytes
    return call


def check_moe(target, weights, x, choices, factors=None, expert_map=None, bias=None, tiled=False):
    experts = len(weights.values if expert_map is None else expert_map)
    routing = tiles_of(choices, experts, expert_map) if tiled else [expert_map]
    operator = "quantized_grouped_gemm" if tiled else "quantized_moe_gemm"
    call = run(target, operator, x, weights, bias, choices, factors, *routing)
    local = held(choices, len(weights.values), expert_map)
    shares = ((local >= 0) * (1 if factors is None else factors.flatten().double()))[:, None]
    chosen = weights.exact()[local]
    inputs = x.double().repeat_interleave(choices.numel() // len(x), dim=0)[..., None]
    exact = (chosen @ inputs)[..., 0] + (0 if bias is None else bias[local])
    magnitudes = (chosen.abs() @ inputs.abs())[..., 0] * shares.abs()
    assert_close(call.result.flatten(0, 1), exact * shares, magnitudes, tiled)
    return call


@each_kind
@pytest.mark.parametrize(("tokens", "inputs"), [(1, 384), (1, 1536), (2, 1536), (3, 384), (7, 1536)])
def test_dense(chip, inputs, tokens, kind):
    check_dense(
        chip, matrix(40, inputs, **kind), normal(tokens, inputs, seed=1).half(), normal(40, seed=2).half()
    )


@each_kind
@each_dtype
def test_tiles(chip, kind, dtype):
    weights = matrix(260, 384 if kind["group"] == 128 else 352, **kind, dtype=dtype)
    x = normal(19, weights.values.size(1), seed=1).to(dtype)
    check_dense(chip, weights, x, normal(260, seed=2).to(dtype), tiled=True)


@each_kind
def test_bfloat16_keeps_its_range(chip, kind):
    x = normal(4, 256, seed=1) * torch.tensor([1e-30, 1, 1e6, 1e30])[:, None]
    x[2, 7] = 1e9
    weights = matrix(16, 256, **kind, dtype=torch.bfloat16)
    result = run(chip, "quantized_gemm", x.bfloat16(), weights, None, False).result
    torch.testing.assert_close(result.double(), x.bfloat16().double() @ weights.exact().T, rtol=2**-7, atol=0)


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.also_for("gfx90a")
def test_weights_of_any_size_keep_their_bits(chip, kind, tiled):
    """Each row has a size of its own, and its groups grow or shrink by up to 2^14 along it."""
    weights = matrix(128, 512, group=32, kind=kind, dtype=torch.bfloat16)
    rows, groups = weights.scales.shape
    slopes = torch.arange(rows)[:, None] % 3 - 1
    powers = torch.arange(rows)[:, None] * 37 % 101 - 70 + slopes * (torch.arange(groups) - 1)
    scales = weights.scales + powers if kind == Kind.MXFP4 else weights.scales * 2.0**powers
    weights, x = replace(weights, scales=scales.to(weights.scales.dtype)), normal(3, 512, seed=1).bfloat16()
    exact, found = x.double() @ weights.exact().T, run(chip, "quantized_gemm", x, weights, None, tiled).result
    assert ((found - exact).abs() <= weights.exact().norm(dim=1) * 2**-6).all()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 10),
    st.integers(1, 19),
    st.sampled_from([32, 64, 128, 256]),
    st.sampled_from(Kind),
    st.data(),
)
def test_dense_at_any_size(quads, groups, group, kind, data):
    tokens, zeros, by_channel, tiled = data.draw(st.tuples(st.integers(1, 9), *[st.booleans()] * 3))
    zeros &= kind == Kind.INT4
    weights = matrix(4 * quads, groups * group, group=-1 if by_channel else group, zeros=zeros, kind=kind)
    check_dense(
        "gfx906", weights, normal(tokens, groups * group, seed=1).half(), tiled=tiled and groups * group > 256
    )


@pytest.mark.also_for("gfx1030")
def test_an_fp8_block_may_end_early(chip):
    weights = matrix(136, 352, group=128, kind=Kind.FP8)
    for tiled in (False, True):
        check_dense(chip, weights, normal(2, 352, seed=1).half(), tiled=tiled)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.also_for("gfx1030")
def test_sums_that_pass_fp16s_range_on_the_way(chip, tiled):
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
    check_dense(chip, weights, torch.cat([first, -first * 0.99], dim=1).half(), tiled=tiled)


@pytest.mark.parametrize("group", [32, 128])
def test_a_weight_at_its_zero_point_ignores_a_huge_activation(chip, group):
    weights, x = matrix(16, 256, group=group, zeros=True), normal(1, 256, seed=1).half() / 100
    weights.values[:, 5], x[0, 5] = weights.zeros[:, 0], FP16_MAX
    check_dense(chip, weights, x)


@each_dtype
@pytest.mark.parametrize("tiled", [False, True])
def test_a_token_of_nans_stays_so_and_leaves_the_others_alone(chip, tiled, dtype):
    """vLLM pads a captured batch with whatever its buffers hold."""
    weights, x = matrix(16, 256, group=128, zeros=True, dtype=dtype), normal(3, 256, seed=1).to(dtype)
    clean = run(chip, "quantized_gemm", x, weights, None, tiled).result
    x[1, 3] = torch.nan
    spoiled = run(chip, "quantized_gemm", x, weights, None, tiled).result
    assert torch.equal(spoiled[::2], clean[::2])
    assert spoiled[1].isnan().all()


@each_kind
@pytest.mark.parametrize(
    ("tiled", "dtype"), [(False, torch.float16), (False, torch.bfloat16), (True, torch.bfloat16)]
)
@pytest.mark.also_for("gfx1030")
def test_moe(chip, kind, tiled, dtype):
    weights, choices = matrix(4, 24, 384, **kind, dtype=dtype), integers([[3, 0], [2, 3]])
    bias = normal(4, 24, seed=3).to(dtype)
    check_moe(chip, weights, normal(2, 384, seed=1).to(dtype), choices, tiled=tiled)
    check_moe(
        chip, weights, normal(4, 384, seed=1).to(dtype), choices, normal(2, 2, seed=2), None, bias, tiled
    )


@pytest.mark.parametrize("inputs", [96, 1024], ids=["whole-rows", "split-rows"])
@pytest.mark.parametrize("expert_map", [None, [-1, 1, -1, 0]], ids=["all-experts", "some-experts"])
def test_moe_gives_zeros_for_an_expert_that_it_does_not_hold(chip, expert_map, inputs):
    choices, weights = integers([[1, -1, 0], [3, 4, 2**31 - 1]]), matrix(2, 40, inputs, group=32, zeros=True)
    x, bias = normal(2, inputs, seed=1).half(), normal(2, 40, seed=3).half()
    check_moe(chip, weights, x, choices, normal(2, 3, seed=2), expert_map and integers(expert_map), bias)


@pytest.mark.also_for("gfx1030")
def test_an_expert_fills_several_tiles_and_one_that_is_elsewhere_gives_zeros(chip):
    choices, weights = integers([[1, 0], [2, 1]] * 10), matrix(2, 40, 384, group=32, zeros=True)
    x, bias = normal(20, 384, seed=1).half(), normal(2, 40, seed=3).half()
    check_moe(chip, weights, x, choices, normal(20, 2, seed=2), integers([-1, 1, 0]), bias, tiled=True)


def test_the_moe_launch_does_not_depend_on_the_routing():
    """A graph replays the launch that it captured, on buffers that hold other values."""
    x, choices, factors = normal(2, 256, seed=1).half(), integers([[0, 1], [2, 3]]), normal(2, 2, seed=2)
    arguments = (
        x,
        None,
        *matrix(4, 16, 256, group=128, zeros=True).on().operands(),
        None,
        choices,
        factors,
        None,
    )
    _, captured = hip_host.plan("quantized_moe_gemm", *arguments)
    choices.copy_(integers([[3, -1], [3, 0]]))
    factors.zero_()
    _, later = hip_host.plan("quantized_moe_gemm", *arguments)
    assert replace(later, arguments=later.arguments[1:]) == replace(
        captured, arguments=captured.arguments[1:]
    )


@each_dtype
@pytest.mark.parametrize(
    ("inputs", "kind"),
    [
        *((256, kind) for kind in KINDS.values()),
        *((inputs, {"group": group, "zeros": True}) for inputs, group in [(8, 8), (288, 96), (2056, -1)]),
    ],
)
@pytest.mark.also_for("gfx1030")
def test_dequantize(chip, inputs, kind, dtype):
    weights = matrix(40, inputs, **kind, dtype=dtype)
    call = hip_host.call("dequantize", *weights.on().operands(), dtype == torch.bfloat16, target=chip)
    torch.testing.assert_close(
        call.result.double(), weights.exact(), rtol=torch.finfo(dtype).eps / 1.99, atol=2**-25
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(1, 192).bfloat16()}, "x must be contiguous Half"),
        ({"x": torch.ones(1, 128).half()}, r"x must be contiguous Half \[1, 192\]"),
        ({"x": torch.ones(2, 200).half()[:, :192]}, "x must be contiguous"),
        ({"x_scales": torch.ones(1)}, "scales must be contiguous BFloat16"),
        ({"weights": torch.ones(6, 96).byte()}, "6 rows of 192 weights"),
        ({"scales": torch.ones(8, 2).half(), "zeros": None, "group_columns": 96}, "group size of 96"),
        ({"scales": torch.ones(8, 12).half(), "zeros": None, "group_columns": 16}, "group size of 16"),
        ({"zeros": torch.ones(8, 6).byte()}, "zeros must be"),
        ({"format": 3}, "only 4-bit integers"),
        ({"format": 4}, "no format 4"),
        ({"bias": torch.ones(7).half()}, "bias must be"),
    ],
)
def test_operands_that_the_kernel_would_misread_are_refused(change, message):
    stored = vars(matrix(8, 192, group=32, zeros=True).on()) | {"format": 0}
    good = {"x": torch.ones(1, 192).half(), "x_scales": None, **stored, "bias": None, "tiled": False}
    with pytest.raises(RuntimeError, match=message):
        hip_host.plan("quantized_gemm", *(good | change).values())


@each_kind
@pytest.mark.parametrize(
    ("kernel", "inputs"), [("dense", 2560), ("dense", 9728), ("moe", 2048), ("moe", 768)]
)
def test_the_budget_for_one_token(kernel, inputs, kind):
    """Qwen3-4B's and Qwen3-30B-A3B's shapes. Every 32 rows cost the same, so 32 stand for all."""
    x = normal(1, inputs, seed=1).half()
    if kernel == "dense":
        weights = matrix(32, inputs, **kind)
        counts = check_dense("gfx906", weights, x).counts
    else:
        weights = matrix(1, 32, inputs, **kind)
        counts = check_moe("gfx906", weights, x, integers([[0]]), torch.ones(1, 1)).counts
    stored = weights.on().weights.nbytes
    assert counts.vector_instructions / stored * 1024 <= BUDGETS[weights.kind] * leeway()
    assert counts.buffers["argument 2"].read == stored
    assert counts.opcodes["v_dot2_f32_f16"] == weights.values.numel() // 2 // 64


@each_kind
def test_a_tile_is_mostly_dots(kind):
    weights = matrix(256, 2048, **kind)
    call = check_dense("gfx906", weights, normal(16, 2048, seed=1).half(), tiled=True)
    multiply_adds = 16 * weights.values.numel() / (64 * call.counts.vector_instructions)
    assert multiply_adds * leeway() >= {Kind.INT4: 1.5, Kind.INT8: 1.45}.get(weights.kind, 1.4)


def test_no_kernel_spills(chip):
    kernels = codeobject.read(our_hip.code_object("quantized", chip))[0].kernels
    assert len(kernels) == 68
    assert [each.name for each in kernels if each.stub] + spilling(kernels) == []
    assert chip != "gfx906" or max(each.vgprs for each in kernels) <= 128 * leeway()  # Two waves a SIMD.
