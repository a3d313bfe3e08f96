"""lm_head, with a quarter of the rows of Qwen3.5-35B-A3B's."""

from vllm_gfx_card.sampling import Head
from vllm_gfx_card.timed import as_switched
from vllm_gfx_hardware import choice

TUNED = choice.HEAD
CASES = {f"{tokens} tokens": as_switched(TUNED, Head(tokens, 62080, 2048)) for tokens in (1, 3, 24)}
