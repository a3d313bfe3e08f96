"""Qwen3-30B-A3B's 4-bit MoE with a quarter of its experts, and Qwen3.5-35B-A3B's with an eighth.

Beyond 16 tokens each is a prefill.
"""

import os
from collections.abc import Callable
from functools import partial
from unittest import mock

from vllm_gfx_card.quantized_models import WithSharedExpert
from vllm_gfx_card.quantized_weights import AWQ
from vllm_gfx_card.timed import int4
from vllm_gfx_hardware import choice

TUNED = choice.INTEGERS


def with_shared_expert(batch: int) -> Callable[[], object]:
    checkpoint = WithSharedExpert(
        AWQ, hidden=2048, intermediate=512, shared=512, head_size=128, experts=32, top_k=8
    )
    return partial(int4.loaded(checkpoint).moe, checkpoint.tokens(batch).cuda())


def in_int8(batch: int) -> Callable[[], object]:
    timed: Callable[[], object] = mock.patch.dict(os.environ, {choice.INT8_PREFILL: "1"})(
        int4.moe(AWQ, batch)
    )
    return timed


CASES: dict[str, Callable[[], Callable[[], object]]] = {
    **{f"awq MoE, batch {batch}": partial(int4.moe, AWQ, batch) for batch in (1, 4, 16, 17, 512)},
    f"awq MoE, batch 512, with {choice.INT8_PREFILL}": partial(in_int8, 512),
    **{
        f"awq MoE with a shared expert, batch {batch}": partial(with_shared_expert, batch)
        for batch in (1, 8, 16)
    },
}
