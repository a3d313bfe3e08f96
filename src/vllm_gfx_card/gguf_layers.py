"""Random blocks as a GGUF file has them, through the layers that hold them."""

from collections.abc import Callable, Iterator
from functools import partial

import gguf
import torch
import torch.nn.functional as F
from gguf import GGMLQuantizationType as Kind
from torch import Tensor

from vllm_gfx_card.reference import normal
from vllm_gfx_kernels.gguf import blocks
from vllm_gfx_kernels.gguf.stored import Stored

Check = tuple[str, Callable[[], Tensor], Tensor]
"""A name, what to run, and its exact result."""
COLUMNS = 256


def random(kind: Kind, *shape: int) -> Stored:
    """Any bytes, but for the scales in 16 bits and MXFP4's exponents."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    generator, count = torch.Generator().manual_seed(kind), (*shape[:-1], shape[-1] // weights)
    data = torch.randint(256, (*count, size), generator=generator, dtype=torch.uint8)
    scales = ((torch.rand(*count, 2, generator=generator) + 1) / (8 * weights)).half()
    if kind == Kind.MXFP4:
        data[..., 0] = 120 + data[..., 0] % 4
    elif kind in (Kind.Q4_1, Kind.Q5_1, Kind.Q4_K, Kind.Q5_K):
        data[..., :4] = scales.view(torch.uint8)
    else:
        data[..., slice(-2, None) if kind == Kind.Q6_K else slice(2)] = scales.view(torch.uint8)[..., :2]
    return Stored(kind, data)


def linear(kind: Kind, dtype: torch.dtype, device: str) -> Iterator[Check]:
    from vllm_gfx_kernels.gguf.adapter.held import hold

    exact = (stored := random(kind, 48, COLUMNS)).values().double()
    layer, rows = hold([stored], torch.device(device), dtype), torch.tensor([47, 0, 17])
    yield f"rows of {kind.name}", partial(layer.look_up, rows.to(device), dtype), exact[rows]
    for tokens in (1, 20):
        x = normal(tokens, COLUMNS, seed=tokens).to(dtype)
        yield f"{tokens} tokens by {kind.name}", partial(layer, x.to(device), None), x.double() @ exact.T


def experts(dtype: torch.dtype, device: str) -> Iterator[Check]:
    """As a Q4_K_M file has them."""
    from vllm_gfx_kernels.quantized.adapter import routed
    from vllm_gfx_kernels.quantized.launch import Activation
    from vllm_gfx_kernels.quantized.mixture import Routed

    stacks = random(Kind.Q4_K, 2, 2 * COLUMNS, COLUMNS), random(Kind.Q6_K, 2, COLUMNS, COLUMNS)
    up, down = (blocks.repacked(each.kind, each.data.to(device)) for each in stacks)
    first, second = (each.values().double() for each in stacks)
    for tokens in (1, 40):
        x, choices = (normal(tokens, COLUMNS, seed=tokens) / 16).to(dtype), torch.arange(tokens) % 2
        gates, values = torch.einsum("trk,tk->tr", first[choices], x.double()).chunk(2, 1)
        given = x.to(device), choices[:, None].int().to(device), torch.ones(tokens, 1, device=device)
        run = partial(routed.experts, *given, Routed(up, down, None, None, Activation.SILU, None, True))
        yield (
            f"{tokens} tokens by experts",
            run,
            torch.einsum("trk,tk->tr", second[choices], F.silu(gates) * values),
        )
