"""Triton's cache write, then its attention, as vLLM's launchers compile them for gfx906, against float64."""

import pytest
import torch

from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx_card import reference

STOCK = {"VLLM_GFX_STOCK_ATTENTION": "1"}  # The tuned kernel has tests of its own.
SEGMENTS = 2
TABLE_TOKENS = 128  # The kernel looks up whole tiles in the block table, which the engine pads to this.
# The dtype, the query heads, KV heads and head size, the block size, and each sequence's queries and keys.
CASES = {
    "prefill-and-decode": ("float16", (4, 2, 64), 16, [(1, 19), (5, 37)]),
    "decode": ("float16", (4, 1, 128), 16, [(1, 35), (1, 1)]),
    "bf16": ("bfloat16", (2, 1, 64), 32, [(3, 34)]),
    "head-256-block-1056": ("float16", (2, 1, 256), 1056, [(2, 20)]),
}


def write_then_attend(dtype_name, heads, block_size, lengths):
    """Whether the cache holds exactly the tokens, and the error of the attention."""
    triton_offline.install("gfx906")
    from vllm.v1.attention.ops.triton_reshape_and_cache_flash import triton_reshape_and_cache_flash
    from vllm.v1.attention.ops.triton_unified_attention import unified_attention

    dtype, (query_heads, kv_heads, size) = getattr(torch, dtype_name), heads
    queries, keys = zip(*lengths, strict=True)
    query = reference.normal(sum(queries), query_heads, size, seed=1).to(dtype)
    key, value = reference.normal(2, sum(keys), kv_heads, size, seed=2).to(dtype)
    width = -(-TABLE_TOKENS // block_size)
    table = torch.arange(len(keys) * width, 0, -1, dtype=torch.int32).view(len(keys), width)
    places = table[:, :, None].long() * block_size + torch.arange(block_size)
    slots = torch.cat([row.flatten()[:count] for row, count in zip(places, keys, strict=True)])
    # Slots that no token has stay NaN, so they must not reach a result.
    caches = torch.full((2, table.numel() + 1, block_size, kv_heads, size), torch.nan, dtype=dtype)
    expected_caches = caches.clone()
    expected_caches.flatten(1, 2)[:, slots] = torch.stack([key, value])
    out, one = torch.full_like(query, torch.nan), torch.ones(1)
    partial = torch.full((len(keys), query_heads, SEGMENTS, size), torch.nan)

    with triton_offline.capture(execute):
        triton_reshape_and_cache_flash(key, value, *caches, slots, "auto", one, one)
        unified_attention(
            query,
            *caches,
            out,
            cu_seqlens_q=reference.starts(queries, "cpu"),
            max_seqlen_q=max(queries),
            seqused_k=torch.tensor(keys, dtype=torch.int32),
            max_seqlen_k=max(keys),
            softmax_scale=size**-0.5,
            causal=True,
            window_size=(-1, -1),
            block_table=table,
            softcap=0,
            q_descale=None,
            k_descale=one,
            v_descale=one,
            seq_threshold_3D=len(keys),
            num_par_softmax_segments=SEGMENTS,
            softmax_segm_output=partial,
            softmax_segm_max=partial[..., 0].clone(),
            softmax_segm_expsum=partial[..., 0].clone(),
        )
    written = torch.equal(caches.view(torch.int16), expected_caches.view(torch.int16))
    return written, reference.error(out, reference.attention(query, key, value, lengths, causal=True))


@pytest.fixture(scope="module")
def outcomes():
    """One process for all, since importing vLLM takes longer than any case."""

    def run_all():
        return {name: write_then_attend(*case) for name, case in CASES.items()}

    return rocm_platform.run(source.patched(["gfx906"]), "gfx906", run_all, env=STOCK)


@pytest.mark.parametrize("case", CASES)
def test_the_cache_holds_the_tokens_and_nothing_else(outcomes, case):
    assert outcomes[case][0]


@pytest.mark.parametrize("case", CASES)
def test_attention_matches_float64(outcomes, case):
    assert outcomes[case][1] < reference.limit(getattr(torch, CASES[case][0]))
