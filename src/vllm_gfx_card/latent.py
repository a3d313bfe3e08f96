"""A synthetic decode for the TRITON_MLA backend, whose values are the start of its keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.unified import CACHE_BYTES, TABLE_TOKENS, implementation

KEY_SIZE, VALUE_SIZE, BLOCK_SIZE, SCALE = 576, 512, 16, 1 / 16
CACHE_SCALE = 1 / 4


@dataclass(frozen=True)
class Decode:
    lengths: tuple[int, ...]
    """Each sequence's keys."""
    heads: int = 20  # GLM-4.7-Flash's.
    queries: int = 1
    """Of each sequence."""
    dtype: torch.dtype = torch.bfloat16
    window: int | None = None
    has_fp8_cache: bool = False

    def inputs(self) -> tuple[Tensor, Tensor]:
        query = reference.normal(len(self.lengths) * self.queries, self.heads, KEY_SIZE, seed=0)
        key = reference.normal(sum(self.lengths), KEY_SIZE, seed=1)
        if self.has_fp8_cache:
            key = (key / CACHE_SCALE).to(torch.float8_e4m3fn).float() * CACHE_SCALE
        return query.to(self.dtype), key.to(self.dtype)

    def expected(self) -> tuple[Tensor, Tensor]:
        """The result, and the logarithm of what each softmax divides by."""
        query, key = (each.double() for each in self.inputs())
        results, logs = [], []
        for q, k in zip(query.split(self.queries), key.split(self.lengths), strict=True):
            age = torch.arange(len(k) - len(q), len(k))[:, None, None] - torch.arange(len(k))
            scores = (q @ k.T * SCALE).masked_fill((age < 0) | (age >= (self.window or len(k))), -torch.inf)
            results.append(scores.softmax(-1) @ k[:, :VALUE_SIZE])
            logs.append(scores.logsumexp(-1))
        return torch.cat(results), torch.cat(logs)

    def prepare(self, device: str) -> Callable[[], tuple[Tensor, Tensor]]:
        """Blocks are shuffled, and a slot with no token is NaN."""
        query, key = (each.to(device) for each in self.inputs())
        width = -(-(max(self.lengths) + TABLE_TOKENS) // BLOCK_SIZE)
        table = reference.normal(len(self.lengths) * width, seed=2).argsort().view(-1, width)
        places = (table[:, :, None] * BLOCK_SIZE + torch.arange(BLOCK_SIZE)).flatten(1)
        storage = torch.empty(CACHE_BYTES, dtype=torch.uint8, device=device).view(self.dtype)
        cache = storage[: places.numel() * KEY_SIZE].view(-1, KEY_SIZE).fill_(torch.nan)
        cache[torch.cat([row[:count] for row, count in zip(places, self.lengths, strict=True)])] = key

        model = SimpleNamespace(
            get_head_size=lambda: KEY_SIZE,
            hf_text_config=SimpleNamespace(kv_lora_rank=VALUE_SIZE),
            dtype=self.dtype,
        )
        backend = object.__new__(implementation("TRITON_MLA"))  # Its constructor needs a whole layer.
        vars(backend).update(
            scale=SCALE,
            kv_lora_rank=VALUE_SIZE,
            kv_cache_dtype="fp8" if self.has_fp8_cache else "auto",
            decode_sliding_window=self.window,
            dcp_world_size=1,
            _sm_count=vllm("platforms").current_platform.num_compute_units(),
            _vllm_config=SimpleNamespace(
                model_config=model, cache_config=SimpleNamespace(cache_dtype="auto")
            ),
        )
        if self.has_fp8_cache:
            cache = (cache / CACHE_SCALE).to(torch.float8_e4m3fn)
        lengths = torch.tensor(self.lengths, dtype=torch.int32, device=device)
        decode = SimpleNamespace(block_table=table.int().to(device), seq_lens=lengths)
        return partial(
            backend.forward_mqa,
            *(query, cache.view(-1, BLOCK_SIZE, KEY_SIZE)),
            SimpleNamespace(decode=decode, max_seq_len=max(self.lengths), causal=True),
            SimpleNamespace(_k_scale=torch.tensor(CACHE_SCALE, device=device)),
        )
