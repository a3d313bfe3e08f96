"""Where a chip gives less than its instructions seem to promise."""

from functools import cache

import numpy as np
import pytest
import torch

from dev import interpreter
from interpreter import small_kernels

KERNELS = """
KERNEL dot(f32* out, const many<f16, 2>* x) { *out = __builtin_amdgcn_fdot2(x[0], x[1], *out, false); }
KERNEL last_z(u32* out) { *out = __builtin_amdgcn_workgroup_id_z(); }
#ifdef __gfx90a__
KERNEL matrix(many<f32, 4>* out, const many<f16, 4>* x) {
  out[THREAD] = __builtin_amdgcn_mfma_f32_16x16x16f16(x[0], x[1], many<f32, 4>{}, 0, 0, 0);
}
#endif
#if defined(__GFX11__) || defined(__GFX12__)
KERNEL in_bf16(i16* sums, const many<i16, 2>* x, const many<i16, 2>* y) {
  sums[THREAD] = __builtin_amdgcn_fdot2_bf16_bf16(x[THREAD], y[THREAD], sums[THREAD]);
}
#endif
"""


@cache
def program(target):
    return small_kernels.build(KERNELS, target=target)


@pytest.mark.parametrize(
    ("target", "expected"), [("gfx906", 3 + 2**-6), ("gfx908", 3 + 2**-6), ("gfx90a", 3)]
)
def test_only_gfx90a_takes_a_subnormal_in_a_dot_for_zero(target, expected):
    out, x = np.ones(1, np.float32), np.array([2**-16, 2**-14, 2**10, 2**15], np.float16)
    interpreter.launch(program(target), "dot", grid=1, block=1, arguments=[out, x])
    assert out[0] == expected


def test_its_matrix_unit_does_too():
    out, x = np.zeros((64, 4), np.float32), np.array([2**-16, 2**-14, 0, 0, 2**10, 2**15, 0, 0], np.float16)
    interpreter.launch(program("gfx90a"), "matrix", grid=1, block=64, arguments=[out, x])
    assert (out == 4 * 2).all()


def test_a_grid_of_gfx12_has_16_bits_for_y_and_z():
    def last(target, *grid):
        out = np.zeros(1, np.uint32)
        interpreter.launch(
            program(target), "last_z", grid=grid, block=1, arguments=[out], groups=slice(-1, None)
        )
        return out[0]

    assert (last("gfx1201", 1, 1, 65536), last("gfx1100", 1, 1, 65537)) == (65535, 65536)
    for grid in ((1, 1, 65537), (1, 65537, 1)):
        with pytest.raises(interpreter.OutOfBounds, match="at most 65536"):
            last("gfx1201", *grid)


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_a_dot_in_bfloat16_is_rounded_once(target):
    sums, x, y = (torch.randn(32, n, generator=torch.manual_seed(n)).bfloat16() for n in (1, 2, 4))
    y = y[:, 2:].contiguous()
    sums[0], x[0], y[0] = 0, 2.0**-127, 2.0**100  # A subnormal counts as zero.
    expected = (sums.double() + (x.double() * y).sum(1, keepdim=True)).bfloat16()
    expected[0] = 0
    arguments = [each.view(torch.int16).numpy() for each in (sums, x, y)]
    counts = interpreter.launch(program(target), "in_bf16", grid=1, block=32, arguments=arguments)
    assert counts.opcodes["v_dot2_bf16_bf16"] == 1
    assert torch.equal(sums, expected)
