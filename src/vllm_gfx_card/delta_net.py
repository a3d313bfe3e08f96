"""The prefill of a gated delta net, by the kernels that vLLM chooses for it, and the recurrence that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import register_overrides, vllm

SIZE, CHUNK = 128, 64


@dataclass(frozen=True)
class Prefill:
    tokens: int
    key_heads: int = 16
    heads: int = 48
    dtype: torch.dtype = torch.float16

    def inputs(self) -> tuple[Tensor, ...]:
        """The queries, keys and values, the logarithm of each decay, the rates and the first state."""
        both = reference.normal(2, 1, self.tokens, self.key_heads, SIZE, seed=0)
        q, k = torch.nn.functional.normalize(both, dim=-1).to(self.dtype)
        v = reference.normal(1, self.tokens, self.heads, SIZE, seed=1).to(self.dtype)
        decay, rates = reference.normal(2, 1, self.tokens, self.heads, seed=2).sigmoid()
        return q, k, v, -decay / 20, rates, reference.normal(1, self.heads, SIZE, SIZE, seed=3)

    def expected(self) -> Tensor:
        q, k, *rest, state = (each[0].double() for each in self.inputs())
        q, k = (each.repeat_interleave(self.heads // self.key_heads, dim=1) for each in (q, k))
        outputs = []
        for query, key, value, decay, rate in zip(q, k, *rest, strict=True):
            state = state * decay.exp()[:, None, None]
            change = rate[:, None] * (value - (state @ key[..., None])[..., 0])
            state = state + change[..., None] * key[:, None]
            outputs.append((state @ query[..., None])[..., 0] * SIZE**-0.5)
        return torch.stack(outputs)

    def prepare(self, device: str) -> Callable[[], Tensor]:
        register_overrides()
        config = vllm("config").VllmConfig()
        sizes = SimpleNamespace(linear_key_head_dim=SIZE, linear_value_head_dim=SIZE)
        config.model_config = SimpleNamespace(hf_text_config=sizes, dtype=self.dtype)
        with vllm("config").set_current_vllm_config(config):
            layer = vllm("model_executor.layers.mamba.gdn.qwen_gdn_linear_attn").ChunkGatedDeltaRule()
        chunks = [[0, each] for each in range(-(-self.tokens // CHUNK))]
        run = partial(
            layer,
            *(each.to(device) for each in self.inputs()),
            True,
            reference.starts([self.tokens], device),
            torch.tensor(chunks, dtype=torch.int32, device=device),
            reference.starts([len(chunks)], device),
            use_qk_l2norm_in_kernel=False,
        )
        return lambda: run()[0][0]
