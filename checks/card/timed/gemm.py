"""A decode step's unquantised linear layers, at Qwen3-4B's shapes."""

from collections.abc import Callable
from functools import partial

import torch

SWITCH = "VLLM_GFX_STOCK_GEMM"
TARGETS = ("gfx906", "gfx908")
# Outputs and inputs.
LAYERS = {"qkv": (6144, 2560), "o": (2560, 4096), "gate_up": (19456, 2560), "down": (2560, 9728)}


def linear(batch: int, outputs: int, inputs: int) -> Callable[[], object]:
    from vllm.model_executor.layers.utils import rocm_unquantized_gemm_impl

    x, weight = (torch.randn(rows, inputs, dtype=torch.float16, device="cuda") for rows in (batch, outputs))
    return partial(rocm_unquantized_gemm_impl, x, weight)


CASES = {
    f"{layer}, batch {batch}": partial(linear, batch, *shape)
    for layer, shape in LAYERS.items()
    for batch in (1, 2, 3, 4, 5)
}
