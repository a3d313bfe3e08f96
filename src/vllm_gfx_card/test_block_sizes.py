"""Hybrid models need large blocks. Qwen3.5 once printed `!!!!` because 1056 reached a native kernel."""

from unittest import mock

import pytest

from vllm_gfx_card import paged, reference

LAYOUTS = [
    pytest.param(backend, size, marks=[] if paged.may_be_native(backend, size) else pytest.mark.triton)
    for backend in paged.BACKENDS
    for size in paged.BLOCK_SIZES
]


@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
@pytest.mark.parametrize("step", ["prefill", "decode"])
@pytest.mark.parametrize("head_size", [128, 256])
@pytest.mark.parametrize(("backend", "block_size"), LAYOUTS)
def test_cache_write_then_attention(backend, block_size, head_size, step, dtype, compare):
    from vllm import _custom_ops as ops

    problem = paged.block_size_problem(backend, block_size, head_size, dtype, step)
    with (
        mock.patch.object(ops, "reshape_and_cache", wraps=ops.reshape_and_cache) as native_write,
        mock.patch.object(ops, "paged_attention_rocm", wraps=ops.paged_attention_rocm) as native_attention,
    ):
        output = paged.run(problem, "cuda")
    compare(output, problem.expected())
    assert paged.may_be_native(backend, block_size) or not (native_write.called or native_attention.called)
