"""Products of bfloat16 values in Triton, on the chip for which Triton picks an instruction that it lacks."""

import torch
import triton
import triton.language as tl

from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx_card import reference

TARGET, COUNT = "gfx1030", 256


@triton.jit
def multiply(out, a, b, COUNT: tl.constexpr):
    each = tl.arange(0, COUNT)
    tl.store(out + each, tl.load(a + each) * tl.load(b + each))


def wrong_products():
    triton_offline.install(TARGET)
    import vllm._custom_ops  # noqa: F401

    a, b = (reference.normal(2, COUNT, seed=0) * 10 ** reference.normal(2, COUNT, seed=1).mul(4)).bfloat16()
    a[0], out = torch.inf, torch.zeros_like(a)
    with triton_offline.capture(execute):
        multiply[(1,)](out, a, b, COUNT)
    return (out != a * b).sum().item()


def test_each_product_is_rounded_once():
    assert rocm_platform.run(source.patched([TARGET]), TARGET, wrong_products) == 0
