"""DeepSeek-V4's indexer: Q as it is quantised, and K as it is cached and handed to the logits kernel."""

import torch

from vllm_gfx_card import reference

TOKENS, HEADS, HEAD_SIZE, ROTARY_SIZE = 37, 64, 128, 64
BLOCKS, BLOCK_SIZE, SCALE_BYTES = 3, 16, 4
# By targets.toml's name for the type. vLLM stays below e4m3fnuz's largest number, 240.
MAXIMUM = {"e4m3fnuz": 224.0, "e4m3fn": 448.0}


def query() -> torch.Tensor:
    """Its first two heads peak at 448 and 464: one is scaled to the type's maximum, the other just misses."""
    values = reference.normal(TOKENS, HEADS, HEAD_SIZE, seed=0)
    values[:, :2, 0] = torch.tensor([448.0, 464.0])
    return values.bfloat16()


def key() -> torch.Tensor:
    return query()[:, :2].flatten(0, 1)[:TOKENS].contiguous()


def angles() -> torch.Tensor:
    return reference.normal(TOKENS, ROTARY_SIZE // 2, seed=1)


def rotated_query() -> torch.Tensor:
    """In float64: RoPE turns neighbouring pairs at the end of each head."""
    plain, rotary = torch.split(query().double(), [HEAD_SIZE - ROTARY_SIZE, ROTARY_SIZE], dim=-1)
    pairs = torch.complex(rotary[..., ::2], rotary[..., 1::2]) * torch.exp(1j * angles().double())[:, None]
    return torch.cat([plain, torch.view_as_real(pairs).flatten(-2)], dim=-1)


def quantise_query(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Q in fp8, and each head's scale."""
    from vllm.models.deepseek_v4.common.ops import fused_indexer_q_rope_quant

    quantised, scales = fused_indexer_q_rope_quant(
        positions=torch.arange(TOKENS, device=device),
        index_q=query().to(device),
        index_q_cos_sin_cache=torch.cat([angles().cos(), angles().sin()], dim=-1).to(device),
        index_weights=torch.ones(TOKENS, HEADS, dtype=torch.bfloat16, device=device),
        index_weights_softmax_scale=1.0,
        index_weights_head_scale=1.0,
    )
    return quantised, scales[..., None]


def quantise_key(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """K in fp8 after a write to the indexer's cache and a read, and each token's scale."""
    from vllm.v1.attention.ops import rocm_aiter_mla_sparse as sparse

    cache = torch.zeros(BLOCKS, BLOCK_SIZE, HEAD_SIZE + SCALE_BYTES, dtype=torch.uint8, device=device)
    slots = torch.arange(TOKENS, device=device)
    sparse.indexer_k_quant_and_cache_triton(key().to(device), cache, slots, HEAD_SIZE, "ue8m0")
    quantised = torch.empty(TOKENS, HEAD_SIZE, dtype=sparse.FP8_DTYPE, device=device)
    scales = torch.empty(TOKENS, SCALE_BYTES, dtype=torch.uint8, device=device)
    sparse.cp_gather_indexer_k_quant_cache_triton(
        cache,
        quantised,
        scales,
        block_table=torch.arange(BLOCKS, dtype=torch.int32, device=device)[None],
        cu_seqlen=reference.starts([TOKENS], device),
        token_to_seq=torch.zeros(TOKENS, dtype=torch.int32, device=device),
    )
    return quantised, scales.view(torch.float32)
