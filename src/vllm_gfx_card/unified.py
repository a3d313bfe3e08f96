"""A synthetic batch for vLLM's `unified_attention`, laid out as the TRITON_ATTN backend gives it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from vllm_gfx_card import reference

# Triton addresses a smaller cache in another way than a real one. Only the blocks in use are touched.
CACHE_BYTES = 2**31 + 2**20
TABLE_TOKENS = 128  # The engine pads block tables to a multiple of this.


@dataclass(frozen=True)
class Batch:
    lengths: tuple[tuple[int, int], ...]
    """Each sequence's queries and keys."""
    query_heads: int
    kv_heads: int
    head_size: int
    block_size: int = 16
    window: int = 0
    dtype: torch.dtype = torch.float16
    magnitude: float = 1
    """Of the queries and the values."""
    soft_cap: float = 0
    has_sinks: bool = False
    images: tuple[tuple[tuple[int, int], ...], ...] = ()
    """For each sequence, the first and last token of each image. (0, 0) is padding."""
    window_cuts_images: bool = False

    @property
    def kv_bytes(self) -> int:
        return (
            sum(keys for _, keys in self.lengths) * self.kv_heads * 2 * self.head_size * self.dtype.itemsize
        )

    def inputs(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        queries, keys = map(sum, zip(*self.lengths, strict=True))
        query = reference.normal(queries, self.query_heads, self.head_size, seed=0) * self.magnitude
        key, value = reference.normal(2, keys, self.kv_heads, self.head_size, seed=1)
        return query.to(self.dtype), key.to(self.dtype), (value * self.magnitude).to(self.dtype)

    def sinks(self) -> torch.Tensor:
        sinks = reference.normal(self.query_heads, seed=3) + 2
        return (sinks if self.has_sinks else sinks.fill_(-torch.inf)).to(self.dtype)

    def visible(self, sequence: int) -> torch.Tensor:
        queries, keys = self.lengths[sequence]
        places = torch.arange(keys)
        age = places[keys - queries :, None] - places
        in_window = age < (self.window or keys)
        seen = (age >= 0) & in_window
        for first, last in self.images[sequence] if self.images else ():
            inside = (places >= first) & (places <= last)
            seen |= inside[keys - queries :, None] & inside & (in_window | (not self.window_cuts_images))
        return seen

    def expected(self) -> torch.Tensor:
        queries, keys = zip(*self.lengths, strict=True)
        query, key, value = (each.double() for each in self.inputs())
        key, value = (
            each.repeat_interleave(self.query_heads // self.kv_heads, dim=1) for each in (key, value)
        )
        results = []
        pieces = zip(query.split(queries), key.split(keys), value.split(keys), strict=True)
        for sequence, (q, k, v) in enumerate(pieces):
            scores = torch.einsum("qhd,khd->hqk", q, k) * self.head_size**-0.5
            if self.soft_cap:
                scores = self.soft_cap * (scores / self.soft_cap).tanh()
            scores.masked_fill_(~self.visible(sequence), -torch.inf)
            sinks = self.sinks().double()[:, None, None].expand(-1, len(q), 1)
            weights = torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]
            results.append(torch.einsum("hqk,khd->qhd", weights, v))
        return torch.cat(results)

    def cache(self, device: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The cache and its block table. Blocks are shuffled, and a slot with no token is NaN."""
        _, key, value = self.inputs()
        counts, size = [keys for _, keys in self.lengths], self.block_size
        width = -(-(max(counts) + TABLE_TOKENS) // size)
        table = reference.normal(len(counts) * width, seed=2).argsort().view(-1, width)
        places = (table[:, :, None] * size + torch.arange(size)).flatten(1)
        slots = torch.cat([row[:count] for row, count in zip(places, counts, strict=True)])
        shape = torch.Size((table.numel(), size, self.kv_heads, 2 * self.head_size))
        storage = torch.empty(CACHE_BYTES, dtype=torch.uint8, device=device).view(self.dtype)
        cache = storage[: shape.numel()].view(shape).fill_(torch.nan)
        cache.flatten(0, 1)[slots] = torch.cat([key, value], dim=-1).to(device)
        return cache, table.int().to(device)

    def prepare(self, device: str, **options: Any) -> tuple[Callable[[], None], torch.Tensor]:
        """The call, and the tensor that it fills."""
        backend = importlib.import_module("vllm.v1.attention.backends.triton_attn")
        queries, keys = zip(*self.lengths, strict=True)
        cache, table = self.cache(device)
        # As a slice of the QKV projection, the queries have gaps between their tokens.
        query = self.inputs()[0].to(device).repeat(1, 2, 1)[:, : self.query_heads]
        out, one = torch.full_like(query, torch.nan), torch.ones(1, device=device)
        segments = (len(query), self.query_heads, backend.NUM_PAR_SOFTMAX_SEGMENTS)
        arguments = {
            "cu_seqlens_q": reference.starts(queries, device),
            "max_seqlen_q": max(queries),
            "seqused_k": torch.tensor(keys, dtype=torch.int32, device=device),
            "max_seqlen_k": max(keys),
            "softmax_scale": self.head_size**-0.5,
            "causal": True,
            "window_size": (self.window - 1, 0) if self.window else (-1, -1),
            "block_table": table,
            "softcap": self.soft_cap,
            "sinks": self.sinks().to(device) if self.has_sinks else None,
            "mm_prefix_range": torch.tensor(self.images).int().to(device) if self.images else None,
            "mm_prefix_clamp_sliding_window": self.window_cuts_images,
            "q_descale": None,
            "k_descale": one,
            "v_descale": one,
            "seq_threshold_3D": backend.MIN_LAUNCH_GRID_SIZE_2D // self.kv_heads,
            "num_par_softmax_segments": segments[2],
            "softmax_segm_output": torch.empty(*segments, self.head_size, device=device),
            "softmax_segm_max": torch.empty(segments, device=device),
            "softmax_segm_expsum": torch.empty(segments, device=device),
        }
        key, value = cache.split(self.head_size, dim=-1)
        return partial(backend.unified_attention, query, key, value, out, **arguments | options), out
