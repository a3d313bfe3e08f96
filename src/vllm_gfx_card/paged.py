"""A cache write and then attention, through one of vLLM's backends, as a model's layer makes them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

import torch

from vllm_gfx_card import reference

BACKENDS = ("ROCM_ATTN", "TRITON_ATTN")
BLOCK_SIZES = (16, 32, 64, 544, 784, 1056)
# Unequal and no powers of two, yet short enough that an fp8 number times either is exact in bf16.
KEY_SCALE, VALUE_SCALE = 3 / 32, 5 / 16


@dataclass(frozen=True)
class Problem:
    backend: str
    lengths: tuple[tuple[int, int], ...]
    """Each sequence's queries and keys."""
    query_heads: int
    kv_heads: int
    head_size: int
    value_size: int
    block_size: int
    dtype: torch.dtype
    fp8: torch.dtype | None = None
    """The type of the cache, where it is not `dtype`."""

    def inputs(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Queries, keys and values. An fp8 cache can hold the keys and values exactly."""
        queries, keys = map(sum, zip(*self.lengths, strict=True))
        query = reference.normal(queries, self.query_heads, self.head_size, seed=0)
        key = reference.normal(keys, self.kv_heads, self.head_size, seed=1)
        value = reference.normal(keys, self.kv_heads, self.value_size, seed=2)
        if self.fp8:
            key = (key / KEY_SCALE).to(self.fp8).float() * KEY_SCALE
            value = (value / VALUE_SCALE).to(self.fp8).float() * VALUE_SCALE
        return query.to(self.dtype), key.to(self.dtype), value.to(self.dtype)

    def expected(self) -> torch.Tensor:
        return reference.attention(*self.inputs(), self.lengths, causal=True)


def may_be_native(backend: str, block_size: int) -> bool:
    """Whether the HIP kernels for the cache write and for attention know this layout."""
    return backend == "ROCM_ATTN" and block_size in (16, 32)


def block_size_problem(
    backend: str, block_size: int, head_size: int, dtype: torch.dtype, step: str
) -> Problem:
    """Sequences that end before, on and after the edge of a block, for a "prefill" or a "decode" step."""
    keys = (2 * block_size + 37, block_size + 1, block_size, 5)
    queries = {"prefill": (47, 1, 9, 5), "decode": (1, 1, 1, 1)}[step]
    return Problem(
        backend, tuple(zip(queries, keys, strict=True)), 8, 2, head_size, head_size, block_size, dtype
    )


# With one KV head, DiffKV splits the KV of a batch of up to 128 queries.
DIFFKV_STEPS = {
    "prefill": ((400, 800), (129, 258), (7, 14)),
    "split": ((64, 128), (37, 74), (13, 26), (2, 4)),
    "split-long": ((100, 2011), (17, 523), (1, 37)),
    "split-decode": ((1, 2011), (1, 523), (1, 2)),
}


def diffkv_problem(step: str, dtype: torch.dtype, fp8: torch.dtype | None) -> Problem:
    return Problem("TRITON_ATTN_DIFFKV", DIFFKV_STEPS[step], 16, 1, 192, 128, 16, dtype, fp8)


def page_table(problem: Problem) -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffled blocks for each sequence, and the slot of every key."""
    size, width = problem.block_size, max(keys for _, keys in problem.lengths) // problem.block_size + 2
    table = reference.normal(len(problem.lengths) * width, seed=3).argsort().view(-1, width)
    positions = [torch.arange(keys) for _, keys in problem.lengths]
    slots = [blocks[at // size] * size + at % size for blocks, at in zip(table, positions, strict=True)]
    return table.int(), torch.cat(slots)


def stale_cache(problem: Problem, blocks: int, device: str) -> torch.Tensor:
    """A cache in the backend's layout, full of what earlier requests might have left."""
    heads, size = problem.kv_heads, problem.block_size
    if problem.backend == "ROCM_ATTN":
        stale = reference.normal(2, blocks, size, heads * problem.head_size, seed=4).transpose(0, 1)
    else:
        stale = reference.normal(blocks, size, heads, problem.head_size + problem.value_size, seed=4)
        stale = stale.transpose(1, 2)
    return (stale.to(problem.fp8).view(torch.uint8) if problem.fp8 else stale.to(problem.dtype)).to(device)


def metadata(problem: Problem, kind: Any, table: torch.Tensor, slots: torch.Tensor, device: str) -> Any:
    """One step's metadata, as the dataclass `kind`."""
    from vllm.v1.attention.backends.triton_attn import MIN_LAUNCH_GRID_SIZE_2D, NUM_PAR_SOFTMAX_SEGMENTS

    queries, keys = zip(*problem.lengths, strict=True)
    split_up_to = MIN_LAUNCH_GRID_SIZE_2D // problem.kv_heads
    segments = (split_up_to, problem.query_heads, NUM_PAR_SOFTMAX_SEGMENTS)
    known = {
        "num_actual_tokens": sum(queries),
        "max_query_len": max(queries),
        "query_start_loc": reference.starts(queries, device),
        "max_seq_len": max(keys),
        "seq_lens": torch.tensor(keys, dtype=torch.int32, device=device),
        "block_table": table.to(device),
        "slot_mapping": slots.to(device),
        "causal": True,
        "seq_threshold_3D": split_up_to,
        "num_par_softmax_segments": NUM_PAR_SOFTMAX_SEGMENTS,
        "softmax_segm_output": torch.full((*segments, problem.value_size), torch.nan, device=device),
        "softmax_segm_max": torch.full(segments, torch.nan, device=device),
        "softmax_segm_expsum": torch.full(segments, torch.nan, device=device),
    }
    return kind(**{field.name: known[field.name] for field in fields(kind) if field.name in known})


def prepare(problem: Problem, device: str) -> Callable[[], torch.Tensor]:
    """Write the cache, and return the function that attends to it."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    backend = AttentionBackendEnum[problem.backend].get_class()
    if problem.head_size != problem.value_size:
        backend.set_head_size_v(problem.value_size)
    attention = backend.get_impl_cls()(
        num_heads=problem.query_heads,
        head_size=problem.head_size,
        scale=problem.head_size**-0.5,
        num_kv_heads=problem.kv_heads,
        alibi_slopes=None,
        sliding_window=None,
        kv_cache_dtype="fp8" if problem.fp8 else "auto",
    )
    scales = (KEY_SCALE, VALUE_SCALE) if problem.fp8 else (1.0, 1.0)
    layer = SimpleNamespace(
        _k_scale=torch.tensor(scales[0], device=device), _v_scale=torch.tensor(scales[1], device=device)
    )
    query, key, value = (each.to(device) for each in problem.inputs())
    table, slots = page_table(problem)
    cache = stale_cache(problem, table.numel(), device)
    attention.do_kv_cache_update(layer, key, value, cache, slots.to(device))

    new = torch.cat([torch.arange(keys) >= keys - queries for queries, keys in problem.lengths])
    kind = get_type_hints(attention.forward)["attn_metadata"]
    step = metadata(problem, kind, table, slots[new], device)
    output = query.new_full((*query.shape[:2], problem.value_size), torch.nan)
    return partial(attention.forward, layer, query, key[new], value[new], cache, step, output)


def run(problem: Problem, device: str) -> torch.Tensor:
    return prepare(problem, device)()
