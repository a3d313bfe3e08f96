"""The matrix products of a decode step, through the function that every unquantised linear layer calls."""

from unittest import mock

import pytest
import torch

from vllm_gfx_card import reference, upstream
from vllm_gfx_hardware import choice
from vllm_gfx_kernels.dot_gemm import launch

pytestmark = pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)


@pytest.fixture
def stock(card):
    if reason := upstream.lacks(card, "skinny-gemms"):
        pytest.skip(reason)


@pytest.fixture
def check_linear(dtype, compare):
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.utils import rocm_unquantized_gemm_impl

    def check(kernel, batch, outputs, inputs, with_bias):
        x = reference.normal(batch, inputs, seed=0).to(dtype)
        weight = (reference.normal(outputs, inputs, seed=1) * inputs**-0.5).to(dtype)
        operands = [x, weight, *([reference.normal(outputs, seed=2).to(dtype)] if with_bias else [])]
        owner = torch.ops.vllm_gfx if kernel == "wvSplitK_dot" else ops
        with mock.patch.object(owner, kernel, wraps=getattr(owner, kernel)) as native:
            output = rocm_unquantized_gemm_impl(*(each.cuda() for each in operands))
        compare(output, torch.nn.functional.linear(*(each.double() for each in operands)))
        assert native.called

    return check


# wvSplitK has one family of kernels for activations that fit in LDS, one for nearly and one for not at all.
@pytest.mark.parametrize("share_of_lds", [0.125, 1.1, 2])
@pytest.mark.parametrize(("outputs", "with_bias"), [(1024, False), (1001, True)])
@pytest.mark.parametrize("batch", [1, 2, 3, 4])
def test_wvsplitk(batch, outputs, with_bias, share_of_lds, card, dtype, stock, check_linear):
    inputs = int(card.lds_bytes * share_of_lds / dtype.itemsize / batch) // 8 * 8
    check_linear("wvSplitK", batch, outputs, inputs, with_bias)


@pytest.mark.parametrize("inputs", [1024, 4104, 8192])
def test_llmm1(inputs, stock, check_linear):
    check_linear("LLMM1", 1, 8, inputs, with_bias=False)


# These numbers of inputs reach each size of workgroup.
@pytest.mark.parametrize("inputs", [520, 1032, 2056, 4104])
@pytest.mark.parametrize(("outputs", "with_bias"), [(1024, False), (1001, True)])
@pytest.mark.parametrize("batch", [*range(1, 10), launch.MOST_TOKENS])
def test_wvsplitk_dot(batch, outputs, with_bias, inputs, card, check_linear):
    if not choice.GEMM.is_for(card):
        pytest.skip(f"{card.name} does not use wvSplitK_dot")
    check_linear("wvSplitK_dot", batch, outputs, inputs, with_bias)
