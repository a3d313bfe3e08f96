"""What vLLM's `unified_attention` and its TRITON_MLA backend try first."""

from typing import Any

import torch
from torch import Tensor

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    *,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    seqused_k: Tensor,
    block_table: Tensor,
    softmax_scale: float,
    window_size: tuple[int, int],
    softcap: float,
    sinks: Tensor | None,
    mm_prefix_range: Tensor | None,
    mm_prefix_clamp_sliding_window: bool,
) -> bool:
    """Whether our kernels have filled the output. The arguments are those of vLLM's `unified_attention`.

    The patch calls this only for causal attention with none of the arguments that the kernels lack.
    """
    if not is_on(choice.ATTENTION):
        return False
    from vllm_gfx_kernels.attention import launch  # Gluon takes a while to import.

    step = launch.Step(
        *(q, k, v, out),
        starts=cu_seqlens_q,
        lengths=seqused_k,
        tables=block_table,
        scale=softmax_scale,
        window=max(window_size[0] + 1, 0),
        soft_cap=max(float(softcap), 0.0),
        sinks=sinks,
        images=mm_prefix_range,
        window_cuts_images=mm_prefix_clamp_sliding_window,
    )
    if step.is_supported:
        launch.attend(step, int(max_seqlen_q))  # Chunked attention gives NumPy's.
    return step.is_supported


def takes_latent(config: Any) -> bool:
    """Whether a model's MLA decodes come here, so that vLLM need not prepare for its own kernel."""
    if not is_on(choice.LATENT_ATTENTION) or config.cache_config.cache_dtype.startswith("fp8"):
        return False
    from vllm_gfx_kernels.attention import launch

    model = config.model_config
    return (model.get_head_size(), getattr(model.hf_text_config, "kv_lora_rank", 0)) == launch.LATENT


def attend_latent(
    layer: Any, query: Tensor, cache: Tensor, tables: Tensor, lengths: Tensor, out: Tensor, log_totals: Tensor
) -> bool:
    """As `attend`, for MLA. Each query is a sequence of its own, and a value is the start of its key."""
    if not is_on(choice.LATENT_ATTENTION):
        return False
    from vllm_gfx_kernels.attention import launch

    step = launch.Step(
        *(query, cache, cache[..., : out.size(2)], out),
        starts=torch.arange(len(query) + 1, dtype=torch.int32, device=query.device),
        lengths=lengths,
        tables=tables,
        scale=layer.scale,
        window=layer.decode_sliding_window or 0,
        soft_cap=0.0,  # The backend refuses one.
        sinks=None,
        log_totals=log_totals,
    )
    if step.is_supported:
        launch.attend(step, 1)
    return step.is_supported
