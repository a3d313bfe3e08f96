"""What the patches ask for the GPU that the engine is on."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import triton
from torch import Tensor

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.tiles import (
    CDNA,
    DELTA_NET,
    EXPERTS,
    GFX11,
    GFX12,
    MAMBA,
    MOST_SUMS_OF_A_WAVE,
    NARROW,
    ROCM_ATTN,
    ROCM_ATTN_ON_EARLY_CDNA,
    TIMED_UPSTREAM,
    TRITON_ATTN,
    WIDE,
    Tile,
    kind_of,
)

T = TypeVar("T")


def kind() -> str:
    """Empty where vLLM's own settings are to stay."""
    return kind_of(gpu()) if is_on(choice.TILES) else ""


def for_head(table: Mapping[str, Mapping[int, T]], head_size: int) -> T | None:
    return next((tile for size, tile in table.get(kind(), {}).items() if head_size <= size), None)


def triton_attn(
    query: Tensor, heads_per_key: int, page: int, *, is_prefill: bool, is_timed: bool
) -> Tile | None:
    """None keeps vLLM's choice. A query in fp8 needs longer tiles than these, and one in fp32 is rare."""
    divides = (
        is_prefill and kind() == GFX11 and page.bit_count() > 1
    )  # As for a hybrid. That takes registers.
    if is_timed and not divides and query.size(2) <= TIMED_UPSTREAM.get(kind(), 0):
        return None
    tiles = for_head(TRITON_ATTN, query.size(2))
    return tiles[is_prefill] if tiles and query.element_size() == 2 and heads_per_key <= 16 else None


def merge_waves(values: int) -> int:
    """For reduce_segments, which holds all of a head's segments in registers."""
    return min(max(triton.next_power_of_2(values) // 4096, 4), 16) if kind() in (GFX11, GFX12) else 4


def rocm_attn(head_size: int) -> Tile | None:
    if kind() == CDNA and gpu().fp8 == "none" and head_size > 128:
        return ROCM_ATTN_ON_EARLY_CDNA
    return for_head(ROCM_ATTN, head_size)


def int4_columns(rows: int, columns: int, waves: int) -> int:
    """The BLOCK_N of vLLM's 4-bit linear layer for RDNA."""
    return min(columns, MOST_SUMS_OF_A_WAVE * waves // rows) if kind() == GFX11 else columns


def int8_linear(config: dict[str, int], group: int) -> dict[str, int]:
    """vLLM's kernel for RDNA unrolls a block's groups, and would hold all their operands at once."""
    is_too_large = kind() and 0 < group < 128 and config["BLOCK_M"] >= 64
    return config | {"BLOCK_K": group} if is_too_large else config


def experts(config: dict[str, int]) -> dict[str, int]:
    """vLLM's default for fused_moe_kernel, with each setting cut to our limit."""
    limits = EXPERTS.get(kind(), {})
    if kind() == WIDE and config["BLOCK_SIZE_M"] >= 64:  # A second stage of widened bfloat16 would spill.
        limits = limits | {"num_stages": 1}
    return {name: min(value, limits.get(name, value)) for name, value in config.items()}


def autotune(*, configs: list[Any], key: list[str], **others: Any) -> Callable[[Any], Any]:
    """In place of `triton.autotune`, which compiles and times every configuration at the first start."""

    def decorate(kernel: Any) -> Any:
        names, by_chip = (DELTA_NET | MAMBA)[kernel.__name__]
        if (chip := kind()) not in by_chip:
            return triton.autotune(configs=configs, key=key, **others)(kernel)
        *sizes, waves = by_chip[chip]
        # A second stage holds the next operands in registers, which CDNA can spare.
        stages = 2 if chip == CDNA else 1
        fixed = triton.Config(dict(zip(names, sizes, strict=True)), num_warps=waves, num_stages=stages)
        return triton.autotune([fixed], key)(kernel)

    return decorate


def delta_net_block(stock: int) -> int:
    """For recompute_w_u_fwd_kernel, whose launcher sets it."""
    return stock if kind() in ("", CDNA) else 32


def mamba_state_block(stock: int) -> int:
    """Above 128, _chunk_scan_fwd_kernel takes a slice of the state at a time, and not all of it."""
    return 256 if kind() in (WIDE, NARROW) else stock
