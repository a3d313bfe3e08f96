"""A decode step's unquantised linear layers, at the shapes of Qwen3-4B and Qwen3-30B-A3B."""

from collections.abc import Callable
from functools import partial

import torch

from vllm_gfx_card.layers import LAYERS
from vllm_gfx_hardware import choice

TUNED = choice.GEMM


def linear(batch: int, outputs: int, inputs: int) -> Callable[[], object]:
    from vllm.model_executor.layers.utils import rocm_unquantized_gemm_impl

    x, weight = (torch.randn(rows, inputs, dtype=torch.float16, device="cuda") for rows in (batch, outputs))
    return partial(rocm_unquantized_gemm_impl, x, weight)


CASES = {
    f"{layer}, batch {batch}": partial(linear, batch, *shape)
    for layer, shape in LAYERS.items()
    for batch in (1, 5, 8, 32)
}
