"""The prefill of a Mamba 2 layer with Nemotron 3's heads, and the recurrence that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import register_overrides, vllm

SIZE, STATE, CHUNK = 64, 128, 128


@dataclass(frozen=True)
class Scan:
    tokens: int
    heads: int = 64
    groups: int = 8
    dtype: torch.dtype = torch.bfloat16
    has_state: bool = True

    def inputs(self) -> tuple[Tensor, ...]:
        """The values, their steps, each head's rate of decay, the keys, the queries and the first state."""
        x = reference.normal(self.tokens, self.heads, SIZE, seed=0)
        steps = reference.normal(self.tokens, self.heads, seed=1) - 3
        keys, queries = reference.normal(2, self.tokens, self.groups, STATE, seed=2) / STATE**0.5
        x, steps, keys, queries = (each.to(self.dtype) for each in (x, steps, keys, queries))
        state = reference.normal(1, self.heads, SIZE, STATE, seed=4) * self.has_state
        return x, steps, -reference.normal(self.heads, seed=3).sigmoid(), keys, queries, state

    def expected(self) -> Tensor:
        x, steps, rates, keys, queries, state = (each.double() for each in self.inputs())
        keys, queries = (each.repeat_interleave(self.heads // self.groups, 1) for each in (keys, queries))
        state, outputs = state[0], []
        for value, step, key, query in zip(x, steps.exp().log1p(), keys, queries, strict=True):
            state = state * (step * rates).exp()[:, None, None]
            state = state + (step[:, None] * value)[..., None] * key[:, None]
            outputs.append((state @ query[..., None])[..., 0])
        return torch.stack(outputs)

    def prepare(self, device: str) -> Callable[[], Tensor]:
        register_overrides()
        *inputs, state = (each.to(device) for each in self.inputs())
        chunks = [min(CHUNK, self.tokens - start) for start in range(0, self.tokens, CHUNK)]
        sequences = reference.starts([self.tokens], device), reference.starts(chunks, device)
        last = torch.tensor([len(chunks) - 1], dtype=torch.int32, device=device)
        out, zeros = torch.full_like(inputs[0], torch.nan), torch.zeros(self.heads, device=device)
        owners = last.new_zeros(len(chunks))

        def run() -> Tensor:
            vllm("model_executor.layers.mamba.ops.ssd_combined").mamba_chunk_scan_combined_varlen(
                *(*inputs, CHUNK, *sequences, last, owners, out),
                D=zeros,
                dt_bias=zeros,
                initial_states=state if self.has_state else None,
                dt_softplus=True,
                state_dtype=state.dtype,
            )
            return out

        return run
