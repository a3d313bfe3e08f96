"""FP8 layers on a chip with no such type, at the shapes of the 4-bit ones. Stock may not run them at all."""

from functools import partial

from vllm_gfx_card.quantized_weights import FP8_BLOCKS
from vllm_gfx_card.timed import int4
from vllm_gfx_hardware import choice

TUNED = choice.FP8
CASES = {
    **{
        f"gate_up, batch {batch}": partial(int4.linear, FP8_BLOCKS, "gate_up", batch)
        for batch in (1, 32, 512)
    },
    **{f"MoE, batch {batch}": partial(int4.moe, FP8_BLOCKS, batch) for batch in (1, 512)},
}
