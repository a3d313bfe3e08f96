"""What the patches and the platform ask for the GPU that the engine is on."""

import pkgutil
import warnings
from functools import cache

from torch import Tensor
from vllm.triton_utils.dispatcher import register_kernels

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.tiles import (
    CDNA,
    GFX11,
    MOST_SUMS_OF_A_WAVE,
    SPARSE_ATTENTION,
    SPARSE_SCORES,
    Tile,
    candidates,
    fixed,
    kind_of,
)

FLA, SSD = "vllm.third_party.flash_linear_attention.ops", "vllm.model_executor.layers.mamba.ops"
AUTOTUNED = {
    "chunk_local_cumsum_scalar_kernel": f"{FLA}.cumsum",
    "chunk_scaled_dot_kkt_fwd_kernel": f"{FLA}.chunk_scaled_dot_kkt",
    "merge_16x16_to_64x64_inverse_kernel": f"{FLA}.solve_tril",
    "recompute_w_u_fwd_kernel": f"{FLA}.wy_fast",
    "chunk_gated_delta_rule_fwd_kernel_h_blockdim64": f"{FLA}.chunk_delta_h",
    "chunk_fwd_kernel_o": f"{FLA}.chunk_o",
    "_chunk_cumsum_fwd_kernel": f"{SSD}.ssd_chunk_state",
    "_chunk_state_fwd_kernel": f"{SSD}.ssd_chunk_state",
    "_state_passing_fwd_kernel": f"{SSD}.ssd_state_passing",
    "_bmm_chunk_fwd_kernel": f"{SSD}.ssd_bmm",
    "_chunk_scan_fwd_kernel": f"{SSD}.ssd_chunk_scan",
}
"""The module of each kernel whose autotuning we replace."""


def kind() -> str:
    """Empty where vLLM's own settings are to stay."""
    return kind_of(gpu()) if is_on(choice.TILES) else ""


def triton_attn(query: Tensor, heads_per_key: int, is_prefill: bool) -> Tile | None:
    """None keeps vLLM's choice. A query in fp8 needs longer tiles than these, and one in fp32 is rare."""
    if not kind() or query.element_size() != 2 or heads_per_key > 16:
        return None
    shape = kind(), query.size(2), heads_per_key, bool(is_prefill)  # Llama 4's comes as NumPy's bool.
    return candidates.triton_attn(candidates.ANY_TOKENS, *shape)


def rocm_attn(head_size: int) -> Tile | None:
    shape = kind(), head_size, gpu().fp8 != "none"
    return candidates.rocm_attn(candidates.ANY_TOKENS, *shape) if kind() else None


def sparse_attention(keys: int, waves: int) -> tuple[int, int]:
    """vLLM's tiles were timed on the CDNAs that have fp8, and are kept there."""
    is_timed = kind() == CDNA and gpu().fp8 != "none"
    return (keys, waves) if is_timed else SPARSE_ATTENTION.get(kind(), (keys, waves))


def sparse_scores(rows: int) -> tuple[int, int, int] | None:
    """The most rows to score one at a time, and the keys and waves for that."""
    return (rows, *SPARSE_SCORES[kind()]) if kind() in SPARSE_SCORES else None


def int4_columns(rows: int, columns: int, waves: int) -> int:
    """The BLOCK_N of vLLM's 4-bit linear layer for RDNA."""
    return min(columns, MOST_SUMS_OF_A_WAVE * waves // rows) if kind() == GFX11 else columns


def int8_linear(config: dict[str, int], group: int) -> dict[str, int]:
    """vLLM's kernel for RDNA unrolls a block's groups, and would hold all their operands at once."""
    is_too_large = kind() and 0 < group < 128 and config["BLOCK_M"] >= 64
    return config | {"BLOCK_K": group} if is_too_large else config


def experts(config: dict[str, int], tokens: int, *shape: int) -> dict[str, int]:
    """In place of vLLM's default for fused_moe_kernel."""
    if not kind():
        return config
    values = candidates.experts(tokens, kind(), *shape, *(config[name] for name in candidates.EXPERT_FIELDS))
    return config | dict(zip(candidates.EXPERT_FIELDS, values, strict=True))


@cache
def replace_autotuning() -> None:
    """vLLM would compile and time about 100 variants for a delta net, and 60 for Mamba 2, at the first start."""
    overrides = {
        f"{module}.{name}": fixed.kernel(pkgutil.resolve_name(f"{module}:{name}"), name, kind())
        for name, module in AUTOTUNED.items()
        if fixed.has_settings(name, kind())
    }
    with warnings.catch_warnings(action="ignore"):  # vLLM looks into every object, even deprecated ones.
        register_kernels(overrides)
