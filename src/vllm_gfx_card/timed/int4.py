"""A decode step's 4-bit layers: Qwen3-4B's MLP, and Qwen3-30B-A3B's MoE with a quarter of its experts."""

from collections.abc import Callable
from functools import cache, partial

import torch

from vllm_gfx_card.int4_models import Checkpoint, Model, load
from vllm_gfx_card.int4_weights import Format

SWITCH = "VLLM_GFX_STOCK_INT4"
TARGETS = ("gfx906", "gfx1030")
FORMATS = (Format("gptq", 128), Format("awq", 128, zeros=True))


@cache
def loaded(checkpoint: Checkpoint) -> Model:
    return load(checkpoint, "cuda")


def linear(form: Format, name: str, batch: int) -> Callable[[], object]:
    checkpoint = Checkpoint(form, hidden=2560, intermediate=9728)
    model = loaded(checkpoint)
    inputs = checkpoint.intermediate if name == "down" else checkpoint.hidden
    return partial(model.linear, f"mlp.{name}_proj", torch.randn(batch, inputs).half().cuda())


def moe(batch: int) -> Callable[[], object]:
    checkpoint = Checkpoint(FORMATS[1], hidden=2048, intermediate=768, experts=32, top_k=8)
    return partial(loaded(checkpoint).moe, checkpoint.tokens(batch).cuda())


# 32 tokens, and 16 for this MoE, are the most that our kernels take. 512 is a prefill.
CASES = {
    **{
        f"{form.method} {name}, batch {batch}": partial(linear, form, name, batch)
        for form in FORMATS
        for name, batches in {"gate_up": (1, 4, 32, 33, 512), "down": (1, 32)}.items()
        for batch in batches
    },
    **{f"awq MoE, batch {batch}": partial(moe, batch) for batch in (1, 4, 16)},
}
