"""TRITON_ATTN's kernels for gfx906 and gfx103x, which have no matrix unit."""

import torch
from vllm import envs
from vllm.platforms import current_platform

ARCHITECTURES = ("gfx906", "gfx103")
HEAD_SIZES = (64, 128, 256)


def serves(
    query: torch.Tensor, key_cache: torch.Tensor, value_cache: torch.Tensor, out: torch.Tensor
) -> bool:
    """Whether the kernels are for this GPU, and take these tensors."""
    if not current_platform.is_rocm() or envs.VLLM_GFX_STOCK_ATTENTION:
        return False
    from vllm.platforms import rocm

    return (
        rocm._GCN_ARCH.startswith(ARCHITECTURES)
        and len(query) > 0
        and query.dtype in (torch.float16, torch.bfloat16)
        and query.shape[2] in HEAD_SIZES
        and all(
            (each.dtype, each.shape[-1], each.stride(-1)) == (query.dtype, query.shape[2], 1)
            for each in (query, key_cache, value_cache, out)
        )
        and key_cache.stride() == value_cache.stride()
        and key_cache.shape[1] % 16 == 0
    )
