"""Only blocks of 16 and 32 may reach ROCM_ATTN's native kernels. Qwen3.5 printed `!!!!` when 1056 did."""

from functools import partial

import pytest
import torch

from regressions.probes import NATIVE_OPERATORS, OURS, Revert, launches
from vllm_gfx_card import paged

TRITON_WRITE = "reshape_and_cache_kernel_flash"
ANY_BLOCK_IS_WRITTEN_NATIVELY = [
    Revert(
        "vllm.v1.attention.backends.rocm_attn:RocmAttentionImpl.do_kv_cache_update",
        "block_size in (16, 32)",
        "True",
    )
]
ANY_BLOCK_IS_READ_NATIVELY = [
    Revert(
        "vllm.platforms.rocm:use_rocm_custom_paged_attention",
        "(block_size == 16 or block_size == 32)",
        "True",
    ),
    Revert(
        "vllm.v1.attention.ops.chunked_prefill_paged_decode:chunked_prefill_paged_decode",
        "not is_pow2 or ",
        "",
    ),
]


def kernels(on, target, backend, block_size, head_size, step="decode", compiled=False, reverts=()):
    problem = paged.block_size_problem(backend, block_size, head_size, torch.float16, step)
    return on(target, launches, partial(paged.run, problem), compiled, reverts)


def check_dispatch(on, target, backend, block_size, reverts=()):
    for head_size in (128, 256):
        names = [each.name for each in kernels(on, target, backend, block_size, head_size, reverts=reverts)]
        assert len(names) >= 2, "a cache write and attention"
        if not paged.may_be_native(backend, block_size):
            assert not set(names) & set(NATIVE_OPERATORS), f"blocks of {block_size} reach a native kernel"


def check_compiles(on, target, backend, block_size, step, reverts=()):
    write, *attention = kernels(on, target, backend, block_size, 256, step, True, reverts)
    if not paged.may_be_native(backend, block_size):
        assert write.name == TRITON_WRITE, "Triton does not write the cache"
        assert write.constants["block_size"] == block_size
    if attention[0].name != OURS:  # That takes the block size as it runs.
        first = attention[0].constants
        assert first.get("PHYSICAL_BLOCK_SIZE", first["BLOCK_SIZE"]) == block_size


@pytest.mark.parametrize("block_size", paged.BLOCK_SIZES)
@pytest.mark.parametrize("backend", paged.BACKENDS)
def test_only_small_blocks_reach_native_kernels(on, target, backend, block_size):
    check_dispatch(on, target, backend, block_size)


@pytest.mark.parametrize("block_size", paged.BLOCK_SIZES)
def test_a_card_with_both_native_kernels_uses_them_for_small_blocks_only(on, block_size):
    names = tuple(each.name for each in kernels(on, "gfx942", "ROCM_ATTN", block_size, 128))
    in_triton = (TRITON_WRITE, "kernel_paged_attention_2d")
    assert names == (NATIVE_OPERATORS if block_size <= 32 else in_triton)


@pytest.mark.parametrize(
    ("block_size", "step"),
    [
        pytest.param(size, step, marks=[] if (size, step) == (1056, "decode") else pytest.mark.slow)
        for size in paged.BLOCK_SIZES
        for step in ("decode", "prefill")
    ],
)
@pytest.mark.parametrize("backend", paged.BACKENDS)
def test_it_compiles_at_head_size_256(on, target, backend, block_size, step):
    check_compiles(on, target, backend, block_size, step)


@pytest.mark.parametrize(
    ("block_size", "reverts"),
    [(1056, ANY_BLOCK_IS_WRITTEN_NATIVELY), (64, ANY_BLOCK_IS_READ_NATIVELY)],
    ids=["cache write", "attention"],
)
def test_the_dispatch_check_fails_without_the_fix(on, block_size, reverts):
    with pytest.raises(AssertionError, match=f"blocks of {block_size} reach a native kernel"):
        check_dispatch(on, "gfx942", "ROCM_ATTN", block_size, reverts)
    check_dispatch(on, "gfx942", "ROCM_ATTN", block_size)


def test_the_compile_check_fails_without_the_fix(on, target):
    with pytest.raises(AssertionError, match="Triton does not write the cache"):
        check_compiles(on, target, "ROCM_ATTN", 1056, "decode", ANY_BLOCK_IS_WRITTEN_NATIVELY)
