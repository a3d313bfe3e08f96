"""vLLM's own Triton kernels with our launch parameters: the prefills of a delta net, of Mamba 2 and of ROCM_ATTN."""

from functools import partial

import torch

from vllm_gfx_card import delta_net, mamba, paged
from vllm_gfx_hardware import choice

TUNED = choice.TILES
CASES = {
    "Mamba 2, prefill of 2048": partial(mamba.Scan(2048).prepare, "cuda"),
    **{
        f"delta net, prefill of {tokens}": partial(delta_net.Prefill(tokens).prepare, "cuda")
        for tokens in (256, 2048)
    },
    **{
        f"ROCM_ATTN, head {size}, prefill of 1024": partial(
            paged.prepare,
            paged.Problem("ROCM_ATTN", ((1024, 1024),), 16, 4, size, size, 16, torch.float16),
            "cuda",
        )
        for size in (128, 256)
    },
}
