"""Gives flash-attn's Triton kernel the interface of vLLM's own build, which its FLASH_ATTN backend calls."""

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
    causal: bool,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    window_size: Sequence[int] | None = None,
    softcap: float = 0,
    # These scale fp8 tensors, which are refused.
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    # These say how vLLM's own kernels share out the work.
    fa_version: int = VERSION,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    **others: object,
) -> Tensor:
    """Attention, written to `out`. Any other argument that is given, such as `s_aux`, is refused by name."""
    lacking = [name for name, value in others.items() if value is not None and value is not False]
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
        cu_seqlens_q if cu_seqlens_k is None else cu_seqlens_k,  # With a block table, it has no effect.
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
