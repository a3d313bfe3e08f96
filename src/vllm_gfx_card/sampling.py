"""Top-k and top-p, and lm_head in two passes, with what float64 makes of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm

# A temperature, a top-k and a top-p. A top-k of 0 keeps everything.
REQUESTS = ((0.7, 20, 0.95), (1.0, 0, 0.8), (1.3, 100, 1.0), (0.0, 0, 1.0), (0.6, 1, 0.5))


@dataclass(frozen=True)
class Truncation:
    """The results are probabilities, with a row for each request."""

    size: int = 248320
    dtype: torch.dtype = torch.float16
    requests: tuple[tuple[float, int, float], ...] = REQUESTS
    spread: float = 4

    def logits(self) -> Tensor:
        return (reference.normal(len(self.requests), self.size, seed=0) * self.spread).to(self.dtype)

    def settings(self) -> tuple[Tensor, Tensor, Tensor]:
        temperatures, top_ks, top_ps = map(torch.tensor, zip(*self.requests, strict=True))
        return temperatures, top_ks.where(top_ks > 0, self.size).int(), top_ps

    def expected(self) -> Tensor:
        temperatures, top_ks, top_ps = (each[:, None] for each in self.settings())
        logits = self.logits().double() / temperatures.where(temperatures > 0, 1)
        rising, tokens = logits.sort(stable=True)
        rising[rising < rising.gather(1, self.size - top_ks.long())] = -torch.inf
        rising[rising.softmax(-1).cumsum(-1) <= 1 - top_ps] = -torch.inf
        return logits.scatter(1, tokens, rising).softmax(-1)

    def prepare(self, device: str, is_stock: bool = False) -> Callable[[], Tensor]:
        from vllm_gfx_kernels.sampling import launch

        logits, rows = self.logits().to(device), torch.arange(len(self.requests), device=device)
        temperatures, *cuts = (each.to(device) for each in self.settings())
        if is_stock:
            sort, divisors = vllm("v1.sample.ops.topk_topp_sampler").apply_top_k_top_p, temperatures[:, None]
            return lambda: sort(logits / divisors.where(divisors > 0, 1), *cuts).softmax(-1)
        settings, spoiled = launch.Settings(rows, temperatures, *cuts), torch.empty_like(rows).int()
        return lambda: launch.truncate(logits, settings, spoiled).softmax(-1)


@dataclass(frozen=True)
class Head:
    """The results are each token's best logits, in order."""

    tokens: int = 3
    rows: int = 32768
    columns: int = 1024
    dtype: torch.dtype = torch.float16
    best: int = 20

    def inputs(self) -> tuple[Tensor, Tensor]:
        weight = reference.normal(self.rows, self.columns, seed=0) * self.columns**-0.5
        return reference.normal(self.tokens, self.columns, seed=1).to(self.dtype), weight.to(self.dtype)

    def expected(self) -> Tensor:
        x, weight = self.inputs()
        return (x.double() @ weight.double().T).topk(self.best).values

    def prepare(self, device: str, is_stock: bool = False) -> Callable[[], Tensor]:
        from vllm_gfx_kernels.head import launch

        x, weight = (each.to(device) for each in self.inputs())
        if is_stock:
            product = vllm("model_executor.layers.utils").rocm_unquantized_gemm_impl
            return lambda: product(x, weight).topk(self.best).values
        weight, copy = reference.with_gaps(weight), launch.in_four_bits(weight)
        return lambda: launch.logits(x, weight, copy, None, self.rows).topk(self.best).values
