"""Causal attention on fp8, with QK heads of 192 and V heads of 128, and 16 query heads on one KV head."""

from unittest import mock

import pytest
import torch

from vllm_gfx_card import paged, reference

# KV is twice as long as Q. FlyDSL splits the KV only from 384 queries up.
FLYDSL_LENGTHS = ((1024, 2048), (600, 1200), (389, 778))
# It rounds the softmax's weights to fp8 too.
FLYDSL_LIMIT = torch.finfo(torch.float8_e4m3fn).eps


@pytest.mark.triton
@pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)
@pytest.mark.parametrize("step", paged.DIFFKV_STEPS)
def test_triton_diffkv(step, dtype, fp8, compare):
    from vllm.v1.attention.ops.triton_unified_attention_diffkv import kernel_reduce_segments_diffkv as merge

    problem = paged.diffkv_problem(step, dtype, fp8)
    with mock.patch.object(merge, "run", wraps=merge.run) as merged:
        output = paged.run(problem, "cuda")
    compare(output, problem.expected())
    assert merged.called == step.startswith("split")


@pytest.fixture
def flydsl_attention(card):
    if card.name != "gfx950":
        pytest.skip("AITER's FlyDSL fp8 attention is for gfx950 only")
    try:
        from aiter.ops.flydsl import flydsl_flash_attn_fp8_func
    except ImportError as error:
        pytest.skip(f"the installed AITER has no FlyDSL fp8 attention: {error}")
    return flydsl_flash_attn_fp8_func


@pytest.mark.parametrize("splits", [1, 4])
def test_aiter_flydsl(splits, flydsl_attention, fp8, compare):
    problem = paged.Problem("FlyDSL", FLYDSL_LENGTHS, 16, 1, 192, 128, 1, torch.bfloat16, fp8)
    scales = {"q_descale": 1 / 16, "k_descale": paged.KEY_SCALE, "v_descale": paged.VALUE_SCALE}
    pairs = [
        ((values.float() / scale).to(fp8), scale)
        for values, scale in zip(problem.inputs(), scales.values(), strict=True)
    ]
    queries, keys = zip(*FLYDSL_LENGTHS, strict=True)
    output = flydsl_attention(
        *(values.cuda() for values, _ in pairs),
        causal=True,
        cu_seqlens_q=reference.starts(queries, "cuda"),
        cu_seqlens_kv=reference.starts(keys, "cuda"),
        max_seqlen_q=max(queries),
        max_seqlen_kv=max(keys),
        cross_seqlen=True,
        num_kv_splits=splits,
        **{name: torch.tensor([scale], device="cuda") for name, scale in scales.items()},
    )
    exact = (values.double() * scale for values, scale in pairs)
    compare(output, reference.attention(*exact, FLYDSL_LENGTHS, causal=True), FLYDSL_LIMIT)
