"""vLLM's own Triton kernels with our launch parameters: the prefills of a delta net, of Mamba 2 and of ROCM_ATTN."""

from collections.abc import Callable
from functools import partial

import torch

from vllm_gfx_card import mamba, paged, reference
from vllm_gfx_card.quantized_models import register_overrides, vllm
from vllm_gfx_hardware import choice

TUNED = choice.TILES
KEY_HEADS, VALUE_HEADS, SIZE, CHUNK = 16, 48, 128, 64


def delta_net(tokens: int, device: str) -> Callable[[], object]:
    register_overrides()
    q, k = torch.nn.functional.normalize(
        reference.normal(2, 1, tokens, KEY_HEADS, SIZE, seed=0), dim=-1
    ).half()
    v = reference.normal(1, tokens, VALUE_HEADS, SIZE, seed=1).half()
    decay, beta = reference.normal(2, 1, tokens, VALUE_HEADS, seed=2).sigmoid()
    state = torch.zeros(1, VALUE_HEADS, SIZE, SIZE)
    chunks = [[0, each] for each in range(tokens // CHUNK)]
    return partial(
        vllm("third_party.flash_linear_attention.ops.chunk").chunk_gated_delta_rule_fwd,
        *(each.to(device) for each in (q, k, v, -decay / 20, beta)),
        SIZE**-0.5,
        state.to(device),
        True,
        reference.starts([tokens], device),
        torch.tensor(chunks, dtype=torch.int32, device=device),
        reference.starts([len(chunks)], device),
    )


CASES = {
    "Mamba 2, prefill of 2048": partial(mamba.Scan(2048).prepare, "cuda"),
    **{f"delta net, prefill of {tokens}": partial(delta_net, tokens, "cuda") for tokens in (256, 2048)},
    **{
        f"ROCM_ATTN, head {size}, prefill of 1024": partial(
            paged.prepare,
            paged.Problem("ROCM_ATTN", ((1024, 1024),), 16, 4, size, size, 16, torch.float16),
            "cuda",
        )
        for size in (128, 256)
    },
}
