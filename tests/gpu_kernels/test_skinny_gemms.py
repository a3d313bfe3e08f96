"""wvSplitK and LLMM1 on made-up inputs, as their own host code launches them on gfx906, against float64."""

import itertools
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dev.counts import gemm
from gpu_kernels.linear import assert_rounded_once, operands
from vllm_gfx_card.reference import normal

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
BATCHES = (1, 2, 3, 4, 5)
FEW_UNITS, MI50_UNITS = 3, 60
LDS_ELEMENTS = 32768
each_dtype = pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)

# Rows, and the elements of activations in all. With few compute units, few rows reach every tile.
SHAPES = {
    "sml_-tile1": (11, 2600),
    "sml_-tile2": (50, 2600),
    "sml_-tile3": (102, 2600),
    "sml_-tile4": (200, 2600),
    "-tile1": (9, LDS_ELEMENTS + 1500),
    "-tile2": (13, LDS_ELEMENTS + 1500),
    "-tile3": (101, 2600),
    "-tile4": (203, 2600),
    "big_-tile1": (9, LDS_ELEMENTS + 8000),
    "big_-tile2": (13, LDS_ELEMENTS + 8000),
}


@pytest.fixture(scope="module")
def host():
    return gemm.host(gemm.STOCK)


def columns(elements, batch):
    return elements // batch // 8 * 8


def check_wvsplitk(host, weight, activations, bias, units):
    call = host.call("wvSplitK", weight, activations, bias, units)
    assert_rounded_once(call.result, weight, activations, bias)
    return call


@each_dtype
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"hf_{shape}")
def test_wvsplitk(host, shape, batch, dtype):
    rows, elements = SHAPES[shape]
    weight, activations = operands(rows, columns(elements, batch), batch, dtype)
    call = check_wvsplitk(host, weight, activations, normal(rows, seed=3).to(dtype), FEW_UNITS)
    assert re.search(r"wvSplitK_hf_(sml_|big_|)I", call.launch.name)[1] == shape.partition("-")[0]
    assert call.traffic(call.result).written == call.result.nbytes


def test_the_shapes_reach_every_kernel_that_the_host_code_picks_on_an_mi50(host):
    def kernel(rows, width, batch, units):
        weight, activations = (torch.empty(width).half().expand(n, -1) for n in (rows, batch))
        return host.plan("wvSplitK", weight, activations.contiguous(), None, units)[1].name

    tested = {kernel(rows, columns(size, n), n, FEW_UNITS) for rows, size in SHAPES.values() for n in BATCHES}
    rows = [start + extra for start in (1, 128, 1024, 2048, 2400, 4096, 151936) for extra in range(4)]
    widths = (8, 1024, 4096, 7168, 9216, 12288, 18432, 36864, 65536)
    assert {kernel(*shape, MI50_UNITS) for shape in itertools.product(rows, widths, BATCHES)} == tested


@each_dtype
@pytest.mark.parametrize(
    "elements", [600, LDS_ELEMENTS + 1500, LDS_ELEMENTS + 8000], ids=["sml", "hf", "big"]
)
@pytest.mark.parametrize("bias_shape", [None, (2, 10)], ids=["no-bias", "bias-by-row"])
def test_wvsplitk_with_other_biases_and_padded_rows(host, bias_shape, elements, dtype):
    """The activations are contiguous, as dispatch makes them: it would read the padding of their last row."""
    weight, activations = operands(10, columns(elements, 2), 2, dtype, padding=24)
    bias = bias_shape and normal(*bias_shape, seed=3).to(dtype)
    check_wvsplitk(host, weight, activations.contiguous(), bias, 2)


@pytest.mark.parametrize("elements", [LDS_ELEMENTS + 1500, LDS_ELEMENTS + 8000], ids=["hf", "big"])
@pytest.mark.parametrize("rows", [33, 35, 37])
def test_wvsplitk_with_a_ragged_second_round(host, rows, elements):
    check_wvsplitk(host, *operands(rows, columns(elements, 2), 2, torch.float16), None, 1)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 150), st.integers(1, 140), st.sampled_from(BATCHES), st.integers(1, 4))
def test_wvsplitk_at_any_size(host, rows, chunks, batch, units):
    weight, activations = operands(rows, 8 * chunks, batch, torch.float16)
    check_wvsplitk(host, weight, activations, normal(rows, seed=3).half(), units)


def test_wvsplitk_on_an_mi50s_geometry_reads_the_weights_once(host):
    """Qwen3-0.6B's output projection, for one token."""
    weight, activations = operands(1024, 2048, 1, torch.float16)
    call = check_wvsplitk(host, weight, activations, None, MI50_UNITS)
    assert call.launch.grid == [MI50_UNITS, 1, 1]
    assert call.traffic(weight).read == weight.nbytes
    assert call.counts.opcodes["v_dot2_f32_f16"] == weight.numel() // 2 // 64


@each_dtype
@pytest.mark.parametrize(("rows", "width"), [(4, 8), (8, 520), (4, 4096), (8, 8192)])
def test_llmm1(host, rows, width, dtype):
    """It sums fours of products in 16 bits, so results of about 1 are only within a few of its roundings."""
    weight, activations = operands(rows, width, 1, dtype)
    result = host.call("LLMM1", weight, activations, 4).result
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(
        result.double(), activations.double() @ weight.double().T, rtol=eps / 2, atol=eps
    )
