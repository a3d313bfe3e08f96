"""The fused launches of Qwen3.5's decoder layer, with what float64 makes of them."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.reference import normal, with_gaps
from vllm_gfx_kernels.decoder import launch

EPSILON = 1e-6


def normed(x: Tensor, weight: Tensor) -> Tensor:
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + EPSILON).rsqrt() * (1 + weight.double())


class Unfused:
    """The functions of launch.py, by vLLM's kernels."""

    @staticmethod
    def add_norm(first: Tensor, second: Tensor | None, residual: Tensor, norm: launch.Norm) -> Any:
        x = first if second is None else first + second
        return vllm("models.minimax_m3.amd.ops.gemma_rmsnorm").gemma_fused_add_rmsnorm(x, residual, *norm)

    @classmethod
    def route(
        cls, x: Tensor, residual: Tensor, norm: launch.Norm, router: launch.Router, _padding: None
    ) -> Any:
        x, summed = cls.add_norm(x, None, residual, norm)
        logits = vllm("model_executor.layers.utils").rocm_unquantized_gemm_impl(x, router.gate)
        choose = vllm("model_executor.layers.fused_moe.router.fused_topk_router").fused_topk
        return x, summed, choose(x, logits, router.top_k, router.renormalizes)[:2]


@dataclass(frozen=True)
class Routing:
    """A row of the result has the norm, the sum, each expert's factor, and the norm that follows the layer."""

    tokens: int = 3
    hidden: int = 2048
    experts: int = 256
    top_k: int = 8
    renormalizes: bool = True
    dtype: torch.dtype = torch.float16

    def inputs(self) -> tuple[Tensor, ...]:
        """The gate takes its logits from the first columns, and no two of the highest are close."""
        x, residual = normal(2, self.tokens, self.hidden, seed=0)
        weight = normal(self.hidden, seed=1) / 8
        ranks = x[:, : self.experts].argsort() - self.experts
        x[:, : self.experts] = (2 + ranks / 8).clamp(min=-2)
        residual[:, : self.experts], weight[: self.experts] = 0, 0
        return tuple(
            each.to(self.dtype) for each in (x, residual, weight, torch.eye(self.experts, self.hidden))
        )

    def expected(self) -> Tensor:
        x, residual, weight, gate = (each.double() for each in self.inputs())
        first = normed(x + residual, weight)
        factors, choices = (first @ gate.T).softmax(-1).topk(self.top_k)
        factors = factors / factors.sum(1, keepdim=True) if self.renormalizes else factors
        shares = first.new_zeros(self.tokens, self.experts).scatter(1, choices, factors * self.top_k)
        return torch.cat([first, x + residual, shares, normed(first + 2 * x + residual, weight)], 1)

    def prepare(self, device: str, is_stock: bool = False) -> Callable[[], Tensor]:
        kernels: Any = Unfused if is_stock else launch
        x, residual, weight, gate = (each.to(device) for each in self.inputs())
        norm, router = (
            launch.Norm(weight, EPSILON),
            launch.Router(gate if is_stock else with_gaps(gate), self.top_k, self.renormalizes),
        )

        def run() -> Tensor:
            first, summed, (factors, choices) = kernels.route(x, residual, norm, router, None)
            places = choices.long().clamp(0, self.experts - 1)
            shares = factors.new_zeros(self.tokens, self.experts).scatter(1, places, factors * self.top_k)
            return torch.cat([first, summed, shares, kernels.add_norm(first, x, summed, norm)[0]], 1)

        return run


@dataclass(frozen=True)
class Rotation:
    """A row of the result has a token's queries, its gates, and its keys and values from the cache."""

    tokens: int = 3
    heads: int = 16
    kv_heads: int = 2
    size: int = 256
    rotated: int = 64
    dtype: torch.dtype = torch.float16
    sections: tuple[int, ...] = (11, 11, 10)

    def inputs(self) -> tuple[Tensor, ...]:
        """The projection, the two norms' weights, a table of cosines and sines, the positions and the slots."""
        qkv = normal(self.tokens, 2 * (self.heads + self.kv_heads) * self.size, seed=0)
        angles = normal(3 * self.tokens, self.rotated // 2, seed=1) * 3
        table, norms = torch.cat([angles.cos(), angles.sin()], 1), normal(2, self.size, seed=2) / 8
        positions, slots = torch.arange(3 * self.tokens).view(3, -1), torch.arange(self.tokens) * 7 + 5
        return *(each.to(self.dtype) for each in (qkv, norms, table)), positions, slots

    def expected(self) -> Tensor:
        qkv, norms, table, positions, _ = self.inputs()
        both, keys, values = qkv.view(self.tokens, -1, self.size).split(
            [2 * self.heads, *[self.kv_heads] * 2], 1
        )
        pairs = torch.arange(self.rotated // 2)
        axes = (pairs % 3).where(pairs < 3 * torch.tensor(self.sections)[pairs % 3], 0)
        cos, sin = (each[positions[axes].T, pairs][:, None].double() for each in table.chunk(2, 1))

        def rotated(x: Tensor) -> Tensor:
            low, high, rest = x.tensor_split([len(pairs), self.rotated], -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin, rest], -1)

        cached = torch.cat([rotated(normed(keys, norms[1])), values], -1)
        parts = rotated(normed(both[:, ::2], norms[0])), both[:, 1::2], cached
        return torch.cat([each.flatten(1) for each in parts], 1)

    def layer(self, norms: Tensor, table: Tensor) -> SimpleNamespace:
        query, key = (SimpleNamespace(weight=each, variance_epsilon=EPSILON) for each in norms)
        rotary = SimpleNamespace(cos_sin_cache=table, rotary_dim=self.rotated, mrope_section=self.sections)
        heads = {"num_heads": self.heads, "num_kv_heads": self.kv_heads, "head_dim": self.size}
        return SimpleNamespace(
            q_norm=query, k_norm=key, rotary_emb=rotary, q_size=self.heads * self.size, **heads
        )

    def prepare(self, device: str) -> Callable[[], Tensor]:
        from vllm_gfx_kernels.decoder.adapter import rotary

        qkv, norms, table, positions, slots = (each.to(device) for each in self.inputs())
        cache = qkv.new_full((self.tokens, self.kv_heads, 16, 2 * self.size), torch.nan)

        def run() -> Tensor:
            queries, gates = rotary.launch(self.layer(norms, table), qkv, positions, cache, slots)
            return torch.cat([queries, gates, cache[slots // 16, :, slots % 16].flatten(1)], 1)

        return run
