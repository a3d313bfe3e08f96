"""Qwen3-4B's MLP in 4 and 8 bits."""

from collections.abc import Callable
from functools import cache, partial

import torch

from vllm_gfx_card.quantized_models import Checkpoint, Model, load
from vllm_gfx_card.quantized_weights import AWQ, GPTQ, W8A16, Format
from vllm_gfx_hardware import choice

TUNED = choice.INTEGERS


@cache
def loaded(checkpoint: Checkpoint) -> Model:
    return load(checkpoint, "cuda")


def linear(form: Format, name: str, batch: int) -> Callable[[], object]:
    checkpoint = Checkpoint(form, hidden=2560, intermediate=9728, head_size=128)
    model = loaded(checkpoint)
    inputs = checkpoint.intermediate if name == "down" else checkpoint.hidden
    return partial(model.linear, f"mlp.{name}_proj", torch.randn(batch, inputs).half().cuda())


def moe(form: Format, batch: int) -> Callable[[], object]:
    checkpoint = Checkpoint(form, hidden=2048, intermediate=768, head_size=128, experts=32, top_k=8)
    return partial(loaded(checkpoint).moe, checkpoint.tokens(batch).cuda())


# A second launch prepares the activations after 4 tokens, and rocBLAS after 256.
CASES = {
    f"{form} {name}, batch {batch}": partial(linear, form, name, batch)
    for form in (GPTQ, AWQ, W8A16)
    for name, batches in {"gate_up": (1, 4, 5, 16, 256, 257), "down": (1, 32)}.items()
    for batch in batches
}
