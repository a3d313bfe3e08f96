"""Top-k and top-p over Qwen3.5's vocabulary."""

from vllm_gfx_card.sampling import Truncation
from vllm_gfx_card.timed import as_switched
from vllm_gfx_hardware import choice

TUNED = choice.SAMPLING
CASES = {
    f"{rows} rows": as_switched(TUNED, Truncation(requests=((0.7, 20, 0.95),) * rows)) for rows in (1, 3, 24)
}
