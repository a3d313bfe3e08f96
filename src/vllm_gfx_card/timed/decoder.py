"""The norms and the router of one of Qwen3.5-35B-A3B's layers."""

from vllm_gfx_card.decoder import Routing
from vllm_gfx_card.timed import as_switched
from vllm_gfx_hardware import choice

TUNED = choice.DECODER
CASES = {f"{tokens} tokens": as_switched(TUNED, Routing(tokens)) for tokens in (1, 3, 24)}
