"""Which kernel a linear layer reaches on each target, with and without the switch back to stock."""

import os
from functools import cache
from unittest import mock

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx_hardware import targets

GPUS = [name for name, target in targets.table().items() if target.is_gpu]
TUNED = ("gfx906", "gfx908", "gfx1030")
SWITCH = "VLLM_GFX_STOCK_GEMM"


def observe():
    import torch
    from vllm.model_executor.layers import utils

    from vllm_gfx_kernels.dot_gemm import launch  # noqa: F401

    reached = []
    for name in ("wvSplitK_dot", "wvSplitK", "LLMM1", "swmmacGEMM"):

        def operator(weight, x, bias, *_, name=name):
            reached.append(name)
            if name == "swmmacGEMM":
                weight, x = x, weight
            assert x.is_contiguous()
            return torch.nn.functional.linear(x, weight, bias if torch.is_tensor(bias) else None)

        setattr(torch.ops.vllm_gfx if name == "wvSplitK_dot" else torch.ops._rocm_C, name, operator)

    def kernel(*tokens, outputs=64, inputs=32, dtype=torch.float16, transposed=False, **environment):
        x = torch.randint(4, (*tokens, 2 * inputs)).to(dtype)[..., ::2]
        weight = torch.randint(2, (inputs, outputs)).to(dtype).T
        operands = x, weight if transposed else weight.contiguous(), torch.ones(outputs, dtype=dtype)
        reached[:] = ["torch"]
        with mock.patch.dict(os.environ, environment):
            result = utils.rocm_unquantized_gemm_impl(*operands)
        assert torch.equal(result, torch.nn.functional.linear(*operands))
        return reached[-1]

    return {
        "small": [*map(kernel, range(1, 33)), kernel(2, 2), kernel(1, dtype=torch.bfloat16)],
        "few outputs": [kernel(1, outputs=outputs) for outputs in (1, 3, 8)],
        "others": [
            kernel(33),
            kernel(1, inputs=36),
            kernel(1, dtype=torch.float32),
            kernel(1, transposed=True),
            kernel(1, VLLM_ROCM_USE_SKINNY_GEMM="0"),
        ],
        "switched": [kernel(1, **{SWITCH: value}) for value in ("1", "True", " 1\r")],
        "not switched": [kernel(1, **{SWITCH: value}) for value in ("0", "", "false")],
    }


@cache
def facts(target):
    found = rocm_platform.run(source.patched(GPUS), target, observe)
    return {case: set(kernels) for case, kernels in found.items()}


@pytest.mark.parametrize("target", TUNED)
def test_up_to_32_tokens_reach_our_kernel(target):
    assert facts(target)["small"] == facts(target)["few outputs"] == {"wvSplitK_dot"}


@pytest.mark.parametrize("target", TUNED)
def test_the_rest_goes_to_torch(target):
    assert facts(target)["others"] == {"torch"}


@pytest.mark.parametrize("target", TUNED)
def test_the_switch_goes_back_to_stock(target):
    assert (facts(target)["switched"], facts(target)["not switched"]) == ({"torch"}, {"wvSplitK_dot"})


@pytest.mark.parametrize("target", ["gfx90a", pytest.param("gfx1201", marks=pytest.mark.slow)])
def test_another_target_keeps_wvsplitk(target):
    assert facts(target)["not switched"] == {"wvSplitK"}
