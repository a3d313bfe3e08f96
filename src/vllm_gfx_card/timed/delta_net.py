"""Two decodes of one of Qwen3.5-35B-A3B's delta nets, with two drafts."""

from vllm_gfx_card.delta_decode import Decode
from vllm_gfx_card.timed import as_switched
from vllm_gfx_hardware import choice

TUNED = choice.DELTA_NET
CASES = {f"{streams} streams": as_switched(TUNED, Decode((3,) * streams)) for streams in (1, 8)}
