"""The tiles that `vllm-gfx tune` tries: the table's, and those that differ from it by a factor of two.

Triton compiles a kernel for each, so most hold for every count of tokens, and no request has to wait for one.
"""

from collections.abc import Iterator
from dataclasses import replace

from vllm_gfx_hardware import tuning
from vllm_gfx_kernels.tiles import (
    CDNA,
    DELTA_NET,
    EXPERTS,
    GFX11,
    GFX12,
    MAMBA,
    NARROW,
    ROCM_ATTN,
    ROCM_ATTN_ON_EARLY_CDNA,
    TRITON_ATTN,
    WIDE,
    Tile,
)

ANY_TOKENS = 0
MOST_WAVES, LEAST_ROWS = 16, 16


def other_waves(waves: int) -> list[int]:
    return [each for each in (waves * 2, waves // 2) if 1 <= each <= MOST_WAVES]


def around(tile: Tile) -> Iterator[Tile]:
    yield replace(tile, rows=tile.rows * 2)
    yield from (replace(tile, waves=waves) for waves in other_waves(tile.waves))
    if tile.rows > LEAST_ROWS:
        yield replace(tile, rows=tile.rows // 2)


def with_vllms(chip: str) -> list[None]:
    """With no matrix unit, vLLM's own tile spills thousands of registers."""
    return [None] * (chip not in (WIDE, NARROW))


@tuning.Setting
def triton_attn(tokens: int, chip: str, size: int, heads_per_key: int, is_prefill: bool) -> list[Tile | None]:
    """None is vLLM's own."""
    tiles = next((each for most, each in TRITON_ATTN.get(chip, {}).items() if size <= most), None)
    if tiles is None:
        rows = (64, 128) if is_prefill else (16,)
        return [None, *(Tile(each, keys, 4) for each in rows for keys in (32, 64))]
    tile = tiles[is_prefill]
    return [tile, replace(tile, keys=tile.keys * 2), *around(tile), *with_vllms(chip)]


@tuning.Setting
def rocm_attn(tokens: int, chip: str, size: int, has_fp8: bool) -> list[Tile | None]:
    """For a prefill. Its keys stay, since they must suit the cache's blocks."""
    if chip == CDNA:
        both = [None, ROCM_ATTN_ON_EARLY_CDNA]
        return [both[size > 128 and not has_fp8], *both, *around(ROCM_ATTN_ON_EARLY_CDNA)]
    tile = next((each for most, each in ROCM_ATTN[chip].items() if size <= most), None)
    if tile and chip in (GFX11, GFX12) and size <= 128:  # vLLM has a tile for RDNA, which fits such heads.
        return [None, tile, *around(tile)]
    return [tile, *around(tile), *with_vllms(chip)] if tile else [None]


EXPERT_FIELDS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps", "num_stages")


@tuning.Setting
def experts(
    tokens: int, chip: str, count: int, rows: int, columns: int, *vllms: int
) -> list[tuple[int, ...]]:
    """The EXPERT_FIELDS of fused_moe_kernel. The default is vLLM's, with each cut to our limit."""
    limits = EXPERTS.get(chip, {})
    if chip == WIDE and vllms[0] >= 64:  # A second stage of widened bfloat16 would spill.
        limits = limits | {"num_stages": 1}
    m, n, k, waves, stages = (
        min(each, limits.get(name, each)) for name, each in zip(EXPERT_FIELDS, vllms, strict=True)
    )
    blocks = (m, n, k), (m, n * 2, k), (m, n, k * 2), (m, max(n // 2, 16), k), (max(m // 2, 16), n, k)
    return [
        *((*each, waves, stages) for each in blocks),
        *((m, n, k, each, stages) for each in other_waves(waves)),
    ]


@tuning.Setting
def recurrent(tokens: int, chip: str, kernel: str, *sizes: int) -> list[tuple[int, ...]]:
    """The block sizes and the waves of a delta net's or Mamba 2's kernel."""
    *blocks, waves = (DELTA_NET | MAMBA)[kernel][1][chip]
    doubled = [(*blocks[:at], 2 * each, *blocks[at + 1 :], waves) for at, each in enumerate(blocks)]
    return [(*blocks, waves), *doubled, *((*blocks, each) for each in other_waves(waves))]
