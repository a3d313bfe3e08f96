"""Attention in a vision tower: not causal, with images of different sizes packed into one batch."""

import pytest
import torch

from vllm_gfx_card import reference

PATCHES = (1024, 391, 64, 5)
HEADS = 4

pytestmark = [
    pytest.mark.triton,
    pytest.mark.parametrize("dtype", reference.DTYPES, ids=str),
    pytest.mark.parametrize("head_size", [64, 72, 80, 128]),
]


@pytest.fixture
def qkv(head_size, dtype):
    return reference.normal(sum(PATCHES), 3, HEADS, head_size, seed=0).to(dtype)


@pytest.fixture
def expected(qkv):
    return reference.attention(*qkv.unbind(1), [(count, count) for count in PATCHES], causal=False)


def test_triton_flash_attention(qkv, expected, compare):
    from flash_attn import flash_attn_varlen_func

    starts, longest = reference.starts(PATCHES, "cuda"), max(PATCHES)
    compare(flash_attn_varlen_func(*qkv.cuda().unbind(1), starts, starts, longest, longest), expected)


def test_the_backend_that_a_tower_chooses(qkv, expected, head_size, dtype, compare, record_property):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.attention import MMEncoderAttention
    from vllm.utils.torch_utils import set_default_torch_dtype

    with set_current_vllm_config(VllmConfig()), set_default_torch_dtype(dtype):
        layer = MMEncoderAttention(HEADS, head_size)
        record_property("backend", layer.attn_backend.name)
        output = layer(
            *qkv.cuda()[None].unbind(2),
            cu_seqlens=reference.starts(PATCHES, "cuda"),
            max_seqlen=torch.tensor(max(PATCHES)),
        )
    compare(output[0], expected)
