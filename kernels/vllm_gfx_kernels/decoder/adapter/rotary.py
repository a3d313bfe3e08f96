"""vLLM's kernel for the norms and the rotation of queries and keys, made to write into the KV cache."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from vllm.model_executor.layers.attention.attention import get_attention_context
from vllm.model_executor.layers.fused_qk_norm_rope import _fused_qk_rmsnorm_rope_gate_kernel as rotate
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on


@triton.jit(do_not_specialize=("axis_stride",), do_not_specialize_on_alignment=("positions", "slots"))
def gfx_rotate_and_cache(
    qkv,
    stride,
    query_norm,
    key_norm,
    angles,
    positions,
    axis_stride,
    slots,
    queries,
    gates,
    cache,
    STRIDES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    ROTATED: tl.constexpr,
    EPSILON: tl.constexpr,
    SECTIONS: tl.constexpr,
):
    """The grid is that of vLLM's kernel: each token's heads of queries, and then those of keys."""
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1) - HEADS
    slot = tl.load(slots + token).to(tl.int64)
    place = slot // BLOCK_SIZE * STRIDES[0] + head.to(tl.int64) * STRIDES[1] + slot % BLOCK_SIZE * STRIDES[2]
    keys, columns = qkv + 2 * HEADS * SIZE, tl.arange(0, SIZE)
    if head >= 0:
        if slot < 0:
            return
        values = tl.load(keys + token * stride + (KV_HEADS + head) * SIZE + columns)
        tl.store(cache + place + SIZE + columns, values)
    # Triton's AMD back end cannot choose between pointers into a small array and a large one, so this is unrolled.
    for is_key in tl.static_range(2):
        out = cache + (place - head * SIZE) if is_key else queries
        if (head >= 0) == is_key:
            rotate(
                q_gate_ptr=qkv,
                k_ptr=keys,
                q_out_ptr=out,
                k_out_ptr=out,
                gate_out_ptr=gates,
                q_weight_ptr=query_norm,
                k_weight_ptr=key_norm,
                cos_sin_cache_ptr=angles,
                positions_ptr=positions,
                q_gate_stride_t=stride,
                k_stride_t=stride,
                q_out_stride_t=HEADS * SIZE,
                k_out_stride_t=0,
                gate_out_stride_t=HEADS * SIZE,
                cache_stride_p=ROTATED,
                positions_stride_m=axis_stride,
                positions_stride_t=1,
                num_q_heads=HEADS,
                num_kv_heads=KV_HEADS,
                head_dim=SIZE,
                rotary_dim=ROTATED,
                half_rotary=ROTATED // 2,
                eps=EPSILON,
                norm_beta=1.0,
                INPUT_DTYPE=qkv.dtype.element_ty,
                HEAD_BLOCK=SIZE,
                ROT_HALF_BLOCK=triton.next_power_of_2(ROTATED // 2),
                HAS_PASS=ROTATED < SIZE,
                HAS_MROPE=SECTIONS[0] > 0,
                MROPE_SECTION_H=SECTIONS[1],
                MROPE_SECTION_W=SECTIONS[2],
            )


def launch(layer: Any, qkv: Tensor, positions: Tensor, cache: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """The queries, and the gates of attention's output."""
    rotary = layer.rotary_emb
    sections = getattr(rotary, "mrope_section", None) if positions.dim() == 2 else None
    queries, gates = qkv.new_empty(len(qkv), layer.q_size), qkv.new_empty(len(qkv), layer.q_size)
    gfx_rotate_and_cache[len(qkv), layer.num_heads + layer.num_kv_heads](
        *(qkv, qkv.stride(0), layer.q_norm.weight, layer.k_norm.weight, rotary.cos_sin_cache),
        *(positions, positions.stride(0), slots, queries, gates, cache),
        STRIDES=cache.stride(),
        BLOCK_SIZE=cache.size(2),
        HEADS=layer.num_heads,
        KV_HEADS=layer.num_kv_heads,
        SIZE=layer.head_dim,
        ROTATED=rotary.rotary_dim,
        EPSILON=layer.q_norm.variance_epsilon,
        SECTIONS=tuple(sections or (0, 0, 0)),
        num_warps=1,
    )
    return queries, gates


def has_plain_cache(attention: Any) -> bool:
    """Whether the cache is [blocks, heads, tokens, K then V], and attention reads its keys only from there."""
    return (
        isinstance(attention.impl, TritonAttentionImpl)
        and attention.impl.attn_type == AttentionType.DECODER
        and attention.kv_sharing_target_layer_name is None
        and not attention.attn_backend.forward_includes_kv_cache_update
        and attention.kv_cache_dtype in ("auto", "float16", "bfloat16")
    )


def rotate_and_cache(layer: Any, qkv: Tensor, positions: Tensor) -> tuple[Tensor, None, None, Tensor] | None:
    """What Qwen3NextAttention._project_qkv_gate returns, with no keys or values left to cache. Or None."""
    if torch.compiler.is_compiling() or not (is_on(choice.DECODER) and has_plain_cache(layer.attn)):
        return None
    *_, cache, slots = get_attention_context(layer.attn.layer_name)
    rotary, size = layer.rotary_emb, layer.head_dim
    if (
        slots is None
        or not 0 < len(qkv) <= len(slots)
        or (cache.dim(), cache.size(-1), cache.dtype) != (4, 2 * size, qkv.dtype)
        or size != triton.next_power_of_2(size)
        or rotary.cos_sin_cache.stride() != (rotary.rotary_dim, 1)
        or any(each.stride(-1) != 1 for each in (qkv, positions, cache))
    ):
        return None
    queries, gates = launch(layer, qkv, positions, cache, slots)
    return queries, None, None, gates
