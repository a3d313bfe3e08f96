"""Qwen3-4B's gate_up in the commonest types of GGUF. Stock is the plugin's kernels."""

from collections.abc import Callable
from functools import partial

import torch

from vllm_gfx_hardware import choice

TUNED = choice.GGUF
ROWS, COLUMNS = 2 * 9728, 2560


def linear(name: str, batch: int) -> Callable[[], object]:
    from vllm_gfx_card import gguf_layers
    from vllm_gfx_kernels.gguf.adapter.held import hold
    from vllm_gfx_kernels.gguf.blocks import OURS

    kind = next(each for each in OURS if each.name == name)
    layer = hold([gguf_layers.random(kind, ROWS, COLUMNS)], torch.device("cuda"), torch.float16)
    return partial(layer, torch.randn(batch, COLUMNS).half().cuda(), None)


CASES = {
    f"{name}, batch {batch}": partial(linear, name, batch)
    for name in ("Q4_K", "Q6_K", "Q8_0")
    for batch in (1, 8, 512)
}
