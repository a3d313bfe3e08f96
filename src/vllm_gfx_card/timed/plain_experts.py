"""The experts of Qwen3.5-35B-A3B's draft, which keep 16 bits, with an eighth of them."""

from collections.abc import Callable
from functools import partial

from vllm_gfx_card.quantized_models import Unquantised
from vllm_gfx_card.quantized_weights import AWQ
from vllm_gfx_card.timed import int4
from vllm_gfx_hardware import choice

TUNED = choice.PLAIN_EXPERTS


def moe(batch: int) -> Callable[[], object]:
    checkpoint = Unquantised(
        AWQ, hidden=2048, intermediate=512, shared=512, head_size=128, experts=32, top_k=8
    )
    return partial(int4.loaded(checkpoint).moe, checkpoint.tokens(batch).cuda())


CASES = {f"16-bit MoE, batch {batch}": partial(moe, batch) for batch in (1, 2)}
