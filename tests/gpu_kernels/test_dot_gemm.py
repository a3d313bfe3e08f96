"""wvSplitK_dot on synthetic inputs, as its own host code launches it: its results, and its budget."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.audit.hip_budgets import leeway, spilling
from dev.counts import gemm
from dev.fake_gpu import hip_host, our_hip
from gpu_kernels.linear import assert_rounded_once, operands
from vllm_gfx import codeobject
from vllm_gfx_card.layers import LAYERS
from vllm_gfx_card.reference import normal
from vllm_gfx_hardware import choice, targets

SHAPES = LAYERS | {
    "Qwen3-4B lm_head": (151936, 2560),
    "Qwen3-30B-A3B lm_head": (151936, 2048),
    "Qwen3-30B-A3B expert gate_up": (1536, 2048),
    "Qwen3-30B-A3B expert down": (2048, 768),
}
each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
BATCHES = (*range(1, 10), 23, 32)
each_batch = pytest.mark.parametrize("batch", BATCHES)


@pytest.fixture
def chip(target):
    if not choice.GEMM.is_for(targets.table()[target]):
        pytest.skip(f"{target} does not use this kernel")
    return target


def check(weight, x, bias=None, chip="gfx906"):
    call = hip_host.call("wvSplitK_dot", weight, x, bias, target=chip)
    assert_rounded_once(call.result, weight, x, bias)
    assert call.traffic(call.result).written == call.result.nbytes
    return call


@each_dtype
@each_batch
def test_every_variant_with_every_size_of_workgroup(chip, batch, dtype):
    bias = normal(19, seed=3).to(dtype)
    calls = [check(*operands(19, width, batch, dtype), bias, chip) for width in (8, 520, 1032, 2056, 4104)]
    assert {call.launch.block[1] for call in calls} == {1, 2, 4, 8}


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 50), st.integers(1, 300), st.sampled_from(BATCHES), st.sampled_from([0, 8, 24]))
def test_any_size_and_padded_rows(rows, chunks, batch, padding):
    check(*operands(rows, 8 * chunks, batch, torch.float16, padding))


@each_dtype
@pytest.mark.parametrize("shape", [(1,), (1, 21), (11, 1), (11, 21)], ids=str)
@pytest.mark.also_for("gfx1030")
def test_a_bias_is_broadcast(chip, shape, dtype):
    check(*operands(21, 264, 11, dtype), normal(*shape, seed=3).to(dtype), chip)


@each_dtype
def test_large_activations_whose_partial_sums_pass_the_range_of_fp16(dtype):
    weight, x = operands(16, 2048, 2, dtype)
    weight[:, :1024], weight[:, 1024:2040], x[:, :2040] = 2, -2, 60000
    weight[:, 1016:1024] = 0
    check(weight, x)


def test_every_weight_of_a_whole_layer_is_read_once():
    weight, x = operands(*LAYERS["Qwen3-30B-A3B router"], 8, torch.float16)
    assert check(weight, x).traffic(weight).read == weight.nbytes


def half(*shape):
    return torch.zeros(shape, dtype=torch.float16)


@pytest.mark.parametrize(
    ("weight", "x", "bias", "message"),
    [
        (half(4, 16), half(33, 16), None, "1 to 32 rows"),
        (half(4, 16), half(1, 8), None, "cannot multiply"),
        (half(4, 12), half(1, 12), None, "a multiple of 8"),
        (half(16, 4).T, half(1, 16), None, "contiguous"),
        (half(4, 16).float(), half(1, 16).float(), None, "float16 or bfloat16"),
        (half(4, 16).bfloat16(), half(1, 16), None, "x's dtype"),
        (half(4, 16), half(1, 16), half(4).float(), "x's dtype"),
        (half(4, 16), half(1, 16), half(3), "must match"),
        (half(16).as_strided((1, 16), (2**27, 1)), half(1, 16), None, "at most"),
    ],
)
def test_what_it_cannot_do_is_refused(weight, x, bias, message):
    with pytest.raises(RuntimeError, match=message):
        hip_host.plan("wvSplitK_dot", weight, x, bias)


def test_no_variant_spills(chip):
    kernels = codeobject.read(our_hip.code_object("dot_gemm", chip))[0].kernels
    assert len(kernels) == 2 * 8
    assert not any(each.stub or (each.sgpr_spills and leeway() == 1) for each in kernels)
    assert spilling(kernels) == []


@pytest.mark.parametrize(("batch", "budget"), [(1, 40), (3, 40), (5, 40), (8, 55)])
@pytest.mark.parametrize("layer", SHAPES)
def test_the_budget(layer, batch, budget):
    figures = gemm.measure("gfx906", SHAPES[layer], batch)
    assert figures.vector_per_kib <= budget * leeway()
    assert 1 <= figures.bytes_ratio <= 1.1
    assert figures.waves >= (2 if leeway() == 1 else 1)
