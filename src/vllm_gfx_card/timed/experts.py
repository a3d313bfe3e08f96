"""Qwen3-30B-A3B's 4-bit MoE with a quarter of its experts. Beyond 16 tokens it is a prefill."""

from functools import partial

from vllm_gfx_card.quantized_weights import AWQ
from vllm_gfx_card.timed import int4
from vllm_gfx_kernels import choice

TUNED = choice.INTEGER_EXPERTS
CASES = {f"awq MoE, batch {batch}": partial(int4.moe, AWQ, batch) for batch in (1, 4, 16, 17, 512)}
