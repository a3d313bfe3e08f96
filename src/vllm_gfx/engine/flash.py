"""Gives flash-attn's Triton kernel the interface of vLLM's own build, for the FLASH_ATTN backend."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 2
"""Of FlashAttention, as vLLM counts them. With this one it offers no sinks, fp8 cache or masks of its own."""


def flash_attn_varlen_func(
    *,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    softmax_scale: float,
    causal: bool | Tensor,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    window_size: Sequence[int] | None = None,
    softcap: float = 0,
) -> Tensor:
    """Attention, written to `out`."""
    lacking = [] if isinstance(causal, bool) else ["attention that is causal in some sequences only"]
    if k.element_size() == 1:
        lacking.append("an fp8 cache")
    if k.shape != v.shape:
        lacking.append("keys and values of different sizes")
    if lacking:
        raise NotImplementedError(
            f"FLASH_ATTN cannot apply {' or '.join(lacking)} on ROCm. Use --attention-backend TRITON_ATTN."
        )
    left, right = window_size or (-1, -1)
    importlib.import_module("flash_attn.flash_attn_triton_amd.interface_fa").varlen_fwd(
        q,
        k,
        v,
        out,
        cu_seqlens_q,
        cu_seqlens_q,  # With no block table, the keys are the queries' own.
        seqused_k=seqused_k,
        leftpad_k=None,
        block_table_=block_table,
        alibi_slopes=alibi_slopes,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
        dropout_p=0.0,
        softmax_scale=softmax_scale,
        zero_tensors=False,
        causal=causal,
        window_size_left=left,
        window_size_right=right,
        softcap=softcap,
        return_softmax=False,
    )
    return out
