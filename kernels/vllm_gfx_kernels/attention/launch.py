"""Chooses the tiles and launches the kernels. Nothing is read back from the GPU, so a graph can hold it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from vllm_gfx_kernels.attention.kernels import gfx_attention, gfx_attention_merge

MOST_HEADS = 8  # In one workgroup. More would not leave LDS for two waves a SIMD.
SHORT = 8  # The keys of a sequence with up to so many new tokens, as in speculation, are split.
DECODE_WAVES = 1024  # Keys are split until there are about so many: four for each SIMD of an MI50.
MOST_SEGMENTS = 256
# By head size: a prefill's rows, keys and lanes along the keys. No other tile has more rows.
TILES = {64: (64, 64, 16), 128: (64, 32, 16), 256: (32, 64, 32), 512: (16, 64, 64)}
LATENT = 576, 512  # The sizes of MLA's keys and values.

Launch = tuple[Any, tuple[int, ...], dict[str, Any]]
warmed: set[object] = set()


def takes(key_size: int, value_size: int) -> bool:
    return (key_size == value_size and key_size in TILES) or (key_size, value_size) == LATENT


@dataclass(frozen=True)
class Step:
    query: Tensor
    key_cache: Tensor
    value_cache: Tensor
    out: Tensor
    starts: Tensor
    lengths: Tensor
    tables: Tensor
    scale: float
    window: int
    """A query sees so many keys, its own among them, or with 0 all that come before it."""
    soft_cap: float
    sinks: Tensor | None
    images: Tensor | None = None
    """The first and last token of each image, as [sequences, images, 2]. Its tokens all see each other."""
    window_cuts_images: bool = False
    log_totals: Tensor | None = None
    """For each head of a decode, it gets the logarithm of what the softmax divides by."""

    @property
    def is_supported(self) -> bool:
        query, keys, values = self.query, self.key_cache, self.value_cache
        return (
            len(query) > 0
            and query.dtype in (torch.float16, torch.bfloat16)
            and takes(query.shape[2], self.out.shape[2])
            and (keys.shape[-1], values.shape[-1]) == (query.shape[2], self.out.shape[2])
            and all(
                (each.dtype, each.stride(-1)) == (query.dtype, 1) for each in (query, keys, values, self.out)
            )
            and keys.stride() == values.stride()
            and keys.shape[1] % 16 == 0
            and all(
                each is None or each.is_contiguous() for each in (self.sinks, self.images, self.log_totals)
            )
        )


def split_tiles(
    size: int, group: int, queries: int, wave: int, on_amd: bool, is_widened: bool
) -> dict[str, int]:
    """A lane has a key, and its wave up to eight rows. The waves share K and V through LDS."""
    # Eight waves would have 128 registers each on gfx906, which is too few for a widened bfloat16.
    most_rows = min(TILES[size][0], 32 if is_widened and wave == 64 else 64)
    tokens = min(queries, most_rows // triton.next_power_of_2(group))
    rows = triton.next_power_of_2(group * tokens)
    is_tight = size > 128 or (size == 128 and tokens > 1 and rows > group * tokens)
    return {
        "TOKENS": tokens,
        "ROWS": rows,
        "KEYS": wave,
        "LANES": wave,
        "K_COLUMNS": 32,
        "V_KEYS": 8 if is_tight and on_amd else 16,  # Fewer take fewer registers.
        "num_warps": max(1 if size <= 256 else 128 // wave, rows // (8 if size <= 256 else 4)),
    }


def prefill_tiles(size: int, group: int, wave: int, on_amd: bool) -> dict[str, int]:
    """256 lanes, each with four rows, so that what it reads from LDS is used several times."""
    rows, keys, lanes = TILES[size]
    return {
        "TOKENS": rows // group,
        "ROWS": rows,
        "KEYS": keys,
        "LANES": lanes,
        "K_COLUMNS": 64,
        "V_KEYS": 8 if size > 128 and on_amd else 16,
        "num_warps": 256 // wave,
    }


def launches(step: Step, most_queries: int) -> Iterator[Launch]:
    """Each kernel takes the sequences whose number of queries is in its own range."""
    target = triton.runtime.driver.active.get_current_target()
    wave, on_amd = target.warp_size, target.backend == "hip"
    query, out, sequences = step.query, step.out, len(step.lengths)
    tokens, heads, size = out.shape
    _, block_size, kv_heads, _ = step.key_cache.shape
    group = max(count for count in range(1, MOST_HEADS + 1) if heads // kv_heads % count == 0)
    short = triton.next_power_of_2(min(most_queries, SHORT))
    both = {
        "starts": step.starts,
        "short": short,
        "out_strides": out.stride()[:2],
        "SIZE": size,
        "WAVE": wave,
    }
    common = both | {
        "query": query,
        "key_cache": step.key_cache,
        "value_cache": step.value_cache,
        "tables": step.tables,
        "lengths": step.lengths,
        # Steps with and without images share their kernels, so that no first image waits for a compiler.
        "images": step.starts if step.images is None else step.images.int(),
        "image_count": 0 if step.images is None else step.images.size(1),
        "image_window": step.window if step.window and step.window_cuts_images else 2**30,
        "scale": step.scale * math.log2(math.e),
        "sequences": sequences,
        "table_stride": step.tables.stride(0),
        "query_strides": query.stride()[:2],
        "STRIDES": step.key_cache.stride()[:3],
        "HEADS": heads,
        "HEADS_PER_KV": heads // kv_heads,
        "EXTRA": query.size(2) - size,
        "BLOCK_SIZE": block_size,
        "WINDOW": step.window,
        "SOFT_CAP": step.soft_cap,
        "GROUP": group,
        "ON_AMD": on_amd,
    }
    # This holds a lane to half of gfx906's registers. A widened bf16 needs more, as do splits above 128.
    two_waves = {"waves_per_eu": 2} if wave == 64 and query.dtype == torch.float16 else {}

    if most_queries > SHORT:
        tiles = prefill_tiles(size, group, wave, on_amd)
        own = {"out": out, "log_sums": None, "sinks": step.sinks, "FEWEST": SHORT + 1, "SPLIT": False}
        grid = tokens // tiles["TOKENS"] + sequences, heads // group
        yield gfx_attention, grid, common | own | tiles | (two_waves if size <= 256 else {})

    segments = min(triton.cdiv(DECODE_WAVES, sequences * heads // group), MOST_SEGMENTS)
    parts = query.new_empty((sequences * short, heads, segments, size), dtype=torch.float32)
    log_sums = parts.new_empty(parts.shape[:3])
    own = {
        "out": parts,
        "log_sums": log_sums,
        "sinks": None,
        "SPLIT": True,
        **(two_waves if size <= 128 else {}),
    }
    for queries in sorted({1, short}):
        tiles = split_tiles(size, group, queries, wave, on_amd, query.dtype == torch.bfloat16)
        blocks = sequences * (queries // tiles["TOKENS"])
        yield (
            gfx_attention,
            (blocks, heads // group, segments),
            common | own | tiles | {"FEWEST": min(queries, 2)},
        )
    own = {"out": out, "parts": parts, "log_sums": log_sums, "sinks": step.sinks, "segments": segments}
    own |= {"log_totals": step.log_totals, "MOST_SEGMENTS": MOST_SEGMENTS}
    yield gfx_attention_merge, (sequences * short, heads), both | own


def warm_up(step: Step) -> None:
    """Compile all that a layer can launch when the start first runs it, so that no request has to wait."""
    cache = step.key_cache
    layer = step.query.shape[1:], step.query.stride(), step.window, step.soft_cap, step.sinks is None
    if (key := (*layer, cache.dtype, cache.stride(), cache.untyped_storage().nbytes())) not in warmed:
        warmed.add(key)
        for most_queries in (2, 4, SHORT + 1):
            for kernel, grid, arguments in launches(step, most_queries):
                kernel.warmup(grid=grid, **arguments)


def attend(step: Step, most_queries: int) -> None:
    if step.query.size(2) != LATENT[0]:  # MLA has only decodes here, and so one variant.
        warm_up(step)
    for kernel, grid, arguments in launches(step, most_queries):
        kernel[grid](**arguments)
