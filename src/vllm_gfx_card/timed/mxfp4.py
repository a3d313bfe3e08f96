"""gpt-oss-20b's MoE with a quarter of its experts. Stock may not run it at all."""

from collections.abc import Callable
from functools import partial

import torch

from vllm_gfx_card.quantized_models import GptOss
from vllm_gfx_card.quantized_weights import MXFP4
from vllm_gfx_card.timed import int4
from vllm_gfx_hardware import choice

TUNED = choice.MXFP4


def moe(batch: int) -> Callable[[], object]:
    checkpoint = GptOss(MXFP4, hidden=2880, intermediate=2880, experts=8, top_k=4, dtype=torch.bfloat16)
    return partial(int4.loaded(checkpoint).moe, checkpoint.tokens(batch).cuda())


CASES = {f"MoE, batch {batch}": partial(moe, batch) for batch in (1, 512)}
