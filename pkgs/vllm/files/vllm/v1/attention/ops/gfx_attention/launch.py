"""Chooses the tiles and launches the kernels. Nothing is read back from the GPU, so a graph can hold it."""

import math

import torch
import triton

from .kernels import gfx_attention, gfx_attention_merge

MOST_HEADS = 8  # In one workgroup. More would not leave LDS for two waves a SIMD.
SHORT = 4  # Up to so many new tokens, as in speculative decoding, are decoded one by one.
DECODE_WAVES = 1024  # Keys are split until there are about so many: four for each SIMD of an MI50.
MOST_SEGMENTS = 64


def decode_tiles(size: int, group: int, wave: int, on_amd: bool) -> dict[str, int]:
    """One wave, in which a lane has a key and every head of the group."""
    return {
        "ROWS": triton.next_power_of_2(group),
        "KEYS": wave,
        "LANES": wave,
        "K_COLUMNS": 32,
        "V_KEYS": 8 if size > 128 and on_amd else 16,
        "num_warps": 1,
    }


def prefill_tiles(size: int, wave: int) -> dict[str, int]:
    """256 lanes, each with four rows, so that what it reads from LDS is used several times."""
    rows, keys, lanes = {64: (64, 64, 16), 128: (64, 32, 16), 256: (32, 64, 32)}[size]
    return {
        "ROWS": rows,
        "KEYS": keys,
        "LANES": lanes,
        "K_COLUMNS": 64,
        "V_KEYS": 16,
        "num_warps": 256 // wave,
    }


def attend(
    query: torch.Tensor,
    key_cache: torch.Tensor,
    value_cache: torch.Tensor,
    out: torch.Tensor,
    starts: torch.Tensor,
    most_queries: int,
    lengths: torch.Tensor,
    tables: torch.Tensor,
    scale: float,
    window: int,
) -> None:
    """A query sees `window` keys, its own among them, or all that come before it if `window` is 0."""
    target = triton.runtime.driver.active.get_current_target()
    wave, on_amd = target.warp_size, target.backend == "hip"
    tokens, heads, size = query.shape
    _, block_size, kv_heads, _ = key_cache.shape
    sequences, short = len(lengths), min(most_queries, SHORT)
    group = max(count for count in range(1, MOST_HEADS + 1) if heads // kv_heads % count == 0)
    common = {
        "query": query,
        "key_cache": key_cache,
        "value_cache": value_cache,
        "tables": tables,
        "starts": starts,
        "lengths": lengths,
        "scale": scale * math.log2(math.e),
        "sequences": sequences,
        "short": short,
        "table_stride": tables.stride(0),
        "out_strides": out.stride()[:2],
        "query_strides": query.stride()[:2],
        "STRIDES": key_cache.stride()[:3],
        "HEADS": heads,
        "HEADS_PER_KV": heads // kv_heads,
        "SIZE": size,
        "BLOCK_SIZE": block_size,
        "WINDOW": window,
        "GROUP": group,
        "WAVE": wave,
        "ON_AMD": on_amd,
    }
    # This holds a lane to half of gfx906's registers. A widened bf16 needs more, as does decoding at 256.
    two_waves = {"waves_per_eu": 2} if wave == 64 and query.dtype == torch.float16 else {}

    if most_queries > short:
        tiles = prefill_tiles(size, wave)
        blocks = tokens // (tiles["ROWS"] // group) + sequences
        gfx_attention[blocks, heads // group](out, None, **common, DECODE=False, **tiles, **two_waves)

    slots = sequences * short
    segments = min(triton.cdiv(DECODE_WAVES, slots * heads // group), MOST_SEGMENTS)
    parts = query.new_empty((slots, heads, segments, size), dtype=torch.float32)
    log_sums = parts.new_empty(parts.shape[:3])
    gfx_attention[slots, heads // group, segments](
        parts,
        log_sums,
        **common,
        DECODE=True,
        **decode_tiles(size, group, wave, on_amd),
        **(two_waves if size <= 128 else {}),
    )
    gfx_attention_merge[slots, heads](
        out, parts, log_sums, starts, short, segments, out.stride()[:2], size, MOST_SEGMENTS, wave
    )
