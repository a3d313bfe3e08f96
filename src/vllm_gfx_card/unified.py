"""A synthetic batch for the TRITON_ATTN backend, with its cache already written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm

# Triton addresses a smaller cache in another way than a real one. Only the blocks in use are touched.
CACHE_BYTES = 2**31 + 2**20
TABLE_TOKENS = 128  # The engine pads block tables to a multiple of this.
SCALES = 3 / 32, 5 / 16  # Of an fp8 cache's keys and values.


def implementation(backend: str) -> Any:
    vllm("platforms").current_platform.is_rocm()  # The platform registers our classes when it is first used.
    return vllm("v1.attention.backends.registry").AttentionBackendEnum[backend].get_class().get_impl_cls()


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
    is_causal: bool = True
    cache_type: str = "auto"
    most_sequences: int = 256
    """vLLM's --max-num-seqs."""

    @property
    def kv_bytes(self) -> int:
        size = self.head_size * (self.dtype.itemsize if self.cache_type == "auto" else 1)
        scale = 4 * self.cache_type.endswith("per_token_head")
        return sum(keys for _, keys in self.lengths) * self.kv_heads * 2 * (size + scale)

    def query(self) -> torch.Tensor:
        tokens = sum(queries for queries, _ in self.lengths)
        return (reference.normal(tokens, self.query_heads, self.head_size, seed=0) * self.magnitude).to(
            self.dtype
        )

    def stored(self, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Of the keys or the values: their bytes in the cache, and the numbers that those stand for."""
        tokens = sum(keys for _, keys in self.lengths)
        plain = reference.normal(tokens, self.kv_heads, self.head_size, seed=4 + side) * self.magnitude**side
        if self.cache_type == "auto":
            return plain.to(self.dtype).view(torch.uint8), plain.to(self.dtype).double()
        if self.cache_type == "fp8":
            codes = (plain / SCALES[side]).clamp(-448, 448).to(torch.float8_e4m3fn)
            return codes.view(torch.uint8), codes.double() * SCALES[side]
        is_integer = self.cache_type.startswith("int8")
        scales = (plain.abs().amax(-1, keepdim=True) / (127 if is_integer else 448)).float()
        codes = (
            (plain / scales).round().to(torch.int8)
            if is_integer
            else (plain / scales).to(torch.float8_e4m3fn)
        )
        return torch.cat([codes.view(torch.uint8), scales.view(torch.uint8)], -1), codes.double() * scales

    def sinks(self) -> torch.Tensor:
        sinks = reference.normal(self.query_heads, seed=3) + 2
        return (sinks if self.has_sinks else sinks.fill_(-torch.inf)).to(self.dtype)

    def visible(self, sequence: int) -> torch.Tensor:
        queries, keys = self.lengths[sequence]
        places = torch.arange(keys)
        age = places[keys - queries :, None] - places
        in_window = age.abs() < (self.window or keys)
        seen = ((age >= 0) | (not self.is_causal)) & in_window
        for first, last in self.images[sequence] if self.images else ():
            inside = (places >= first) & (places <= last)
            seen |= (
                inside[keys - queries :, None]
                & inside
                & (in_window | (age < 0) | (not self.window_cuts_images))
            )
        return seen

    def expected(self) -> torch.Tensor:
        queries, keys = zip(*self.lengths, strict=True)
        query, group = self.query().double(), self.query_heads // self.kv_heads
        key, value = (self.stored(side)[1].repeat_interleave(group, dim=1) for side in range(2))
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
        counts, size = [keys for _, keys in self.lengths], self.block_size
        width = -(-(max(counts) + TABLE_TOKENS) // size)
        table = reference.normal(len(counts) * width, seed=2).argsort().view(-1, width)
        places = (table[:, :, None] * size + torch.arange(size)).flatten(1)
        slots = torch.cat([row[:count] for row, count in zip(places, counts, strict=True)])
        stored = torch.cat([self.stored(side)[0] for side in range(2)], dim=-1)
        shape = torch.Size((table.numel(), size, *stored.shape[1:]))
        storage = torch.empty(CACHE_BYTES, dtype=torch.uint8, device=device)
        cache = storage[: shape.numel()].view(shape).fill_(255)
        cache.flatten(0, 1)[slots] = stored.to(device)
        dtype = {"auto": self.dtype, "int8_per_token_head": torch.int8}.get(self.cache_type, torch.uint8)
        return cache.view(dtype).transpose(1, 2), table.int().to(device)

    def metadata(self, table: torch.Tensor, **changes: Any) -> Any:
        backend, device = vllm("v1.attention.backends.triton_attn"), table.device
        queries, keys = zip(*self.lengths, strict=True)
        split_up_to = backend.MIN_LAUNCH_GRID_SIZE_2D // self.kv_heads
        # The engine sets this much aside for vLLM's kernel, which then chooses its segments and its tiles by it.
        rows = min(split_up_to, self.most_sequences) * min(max(queries), backend.MAX_3D_QUERY_LEN)
        segments = (rows, self.query_heads, backend.NUM_PAR_SOFTMAX_SEGMENTS)
        given = {
            "num_actual_tokens": sum(queries),
            "max_query_len": max(queries),
            "query_start_loc": reference.starts(queries, str(device)),
            "max_seq_len": max(keys),
            "seq_lens": torch.tensor(keys, dtype=torch.int32, device=device),
            "block_table": table,
            "causal": self.is_causal,
            "mm_prefix_range_tensor": torch.tensor(self.images).int().to(device) if self.images else None,
            "seq_threshold_3D": split_up_to,
            "num_par_softmax_segments": segments[2],
            "softmax_segm_output": torch.empty(*segments, self.head_size, device=device),
            "softmax_segm_max": torch.empty(segments, device=device),
            "softmax_segm_expsum": torch.empty(segments, device=device),
        }
        return backend.TritonAttentionMetadata(**given | changes)

    def prepare(self, device: str, **changes: Any) -> tuple[Callable[[], None], torch.Tensor]:
        """The call, and the tensor that it fills. `changes` are to the step's metadata."""
        attention = implementation("TRITON_ATTN")(
            *(self.query_heads, self.head_size, self.head_size**-0.5, self.kv_heads),
            alibi_slopes=None,
            sliding_window=self.window or None,
            kv_cache_dtype=self.cache_type,
            logits_soft_cap=self.soft_cap,
            sinks=self.sinks().to(device) if self.has_sinks else None,
        )
        layer = SimpleNamespace(
            _k_scale=torch.tensor(SCALES[0], device=device),
            _v_scale=torch.tensor(SCALES[1], device=device),
            use_mm_prefix=True,
            mm_prefix_clamp_sliding_window=self.window_cuts_images,
        )
        cache, table = self.cache(device)
        # As a slice of the QKV projection, the queries have gaps between their tokens.
        query = self.query().to(device).repeat(1, 2, 1)[:, : self.query_heads]
        out, step = torch.full_like(query, torch.nan), self.metadata(table, **changes)
        return partial(attention.forward, layer, query, None, None, cache, step, out), out
