"""Attention on fp8, with QK heads of 192 and V heads of 128."""

import importlib.util
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from vllm_gfx_card import paged, reference

FLYDSL_HEADS = 16
# The new tokens and the earlier context of each prompt. FlyDSL splits the KV only from 384 queries up.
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
def flydsl(card):
    """vLLM's backend, as `--attention-config.mla_prefill_backend ROCM_AITER_FLYDSL_FP8` makes it."""
    if card.name != "gfx950":
        pytest.skip("AITER's FlyDSL fp8 attention is for gfx950 only")
    if not importlib.util.find_spec("aiter"):
        pytest.skip("this build has no AITER; `nix run .#update -- --aiter` pins it")
    from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

    return MLAPrefillBackendEnum.ROCM_AITER_FLYDSL_FP8.get_class()(
        num_heads=FLYDSL_HEADS,
        scale=192**-0.5,
        kv_lora_rank=512,
        qk_nope_head_dim=128,
        qk_rope_head_dim=64,
        v_head_dim=128,
        vllm_config=SimpleNamespace(model_config=SimpleNamespace(dtype=torch.bfloat16)),
    )


def exact_in_fp8(tokens, size, seed, fp8):
    """The backend scales a tensor's largest value to fp8's largest. These lose nothing by that."""
    largest = torch.finfo(fp8).max
    values = (reference.normal(tokens, FLYDSL_HEADS, size, seed=seed) * 64).clamp(-largest, largest)
    values[0, 0, 0] = largest
    return (values.to(fp8).float() / 64).bfloat16()


@pytest.mark.parametrize("splits", [None, 1, 4], ids=["as served", "whole KV", "split KV"])
@pytest.mark.parametrize("part", ["new tokens", "context"])
def test_aiter_flydsl(part, splits, flydsl, fp8, compare):
    """A prompt attends causally to its new tokens, and then to all of each chunk of its earlier context."""
    lengths = [(new, new if part == "new tokens" else earlier) for new, earlier in FLYDSL_LENGTHS]
    queries, keys = zip(*lengths, strict=True)
    shapes = ((sum(queries), 192), (sum(keys), 192), (sum(keys), 128))
    inputs = [exact_in_fp8(*shape, seed, fp8) for seed, shape in enumerate(shapes)]
    on_card = [each.cuda() for each in inputs]
    batch = {"query_start_loc": reference.starts(queries, "cuda"), "max_query_len": max(queries)}

    # vLLM leaves the number of splits to AITER.
    forced = {"num_kv_splits": splits} if splits else {}
    kernel = mock.Mock(wraps=partial(flydsl.flydsl_flash_attn_fp8_func, **forced))
    flydsl.flydsl_flash_attn_fp8_func = kernel
    flydsl.prepare_metadata(SimpleNamespace(**batch))
    if part == "new tokens":
        output = flydsl.run_prefill_new_tokens(*on_card, return_softmax_lse=False)
    else:
        chunk = SimpleNamespace(**batch, cu_seq_lens=reference.starts(keys, "cuda"), max_seq_len=max(keys))
        output, _ = flydsl.run_prefill_context_chunk(chunk, *on_card)
    kernel.assert_called_once()
    compare(output, reference.attention(*inputs, lengths, causal=part == "new tokens"), FLYDSL_LIMIT)
