"""A batch of any size through a layer's repacked experts."""

from dataclasses import replace

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.quantized import launch, mixture
from vllm_gfx_kernels.quantized.launch import Activation, Choices, Listed
from vllm_gfx_kernels.quantized.mixture import Routed

ACTIVATIONS = {
    (MoEActivation.SILU, None): Activation.SILU,
    (MoEActivation.GELU_TANH, None): Activation.GELU,
    (MoEActivation.SWIGLUOAI, None): Activation.SWIGLU_OAI,
    (MoEActivation.SWIGLUOAI, 7): Activation.SWIGLU_OAI,
}
"""Those that the first product applies itself, by vLLM's name and the model's limit. gpt-oss's has its own."""


def plan(choices: Tensor, routed: Routed) -> tuple[Routed, Choices | Listed]:
    chosen = routed.choices(choices)
    if not routed.is_listed(*choices.shape):
        return routed, chosen
    tile = launch.expert_tile(choices.numel(), routed.experts)
    lists = moe_align_block_size(chosen.experts, tile, routed.experts, routed.expert_map)
    rounds = routed.rounds or choice.is_set(choice.INT8_PREFILL)
    return replace(routed, rounds=rounds), Listed(choices.numel(), tile, *lists)


def experts(x: Tensor, choices: Tensor, factors: Tensor, routed: Routed, out: Tensor | None = None) -> Tensor:
    """The weighted sum of each token's choices."""
    routed, routing = plan(choices, routed)
    if isinstance(routing, Choices):
        found = mixture.decode(x, choices, factors, routed)[0]
        return found if out is None else out.copy_(found)
    up, down = routed.products(x.dtype)
    parts = mixture.product(mixture.product(x, up, routing), down, routing, factors)
    return torch.sum(parts.unflatten(0, choices.shape), dim=1, out=out)
