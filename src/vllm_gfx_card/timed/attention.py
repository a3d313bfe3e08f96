"""TRITON_ATTN in fp16, with the heads of Llama 3.2 1B, Qwen3-4B, Qwen3.5-4B and Gemma 4's global layers."""

from functools import partial

import torch

from vllm_gfx_card import paged
from vllm_gfx_hardware import choice

TUNED = choice.ATTENTION
# By head size: query heads, KV heads, and a block size.
HEADS = {64: (32, 8, 16), 128: (32, 8, 16), 256: (16, 4, 1056), 512: (32, 4, 16)}
# Each sequence's queries and keys. vLLM splits the KV of a small decode batch, but not of a large one.
STEPS = {
    "prefill of 1024": ((1024, 1024),),
    "decode, 1 x 4096": ((1, 4096),),
    "decode, 1 x 32768": ((1, 32768),),
    "speculation, 4 of 4096": ((4, 4096),),
    "decode, 48 x 512": ((1, 512),) * 48,
}

CASES = {
    f"head {size}, {step}": partial(
        paged.prepare,
        paged.Problem("TRITON_ATTN", lengths, query_heads, kv_heads, size, size, block, torch.float16),
        "cuda",
    )
    for size, (query_heads, kv_heads, block) in HEADS.items()
    for step, lengths in STEPS.items()
}
