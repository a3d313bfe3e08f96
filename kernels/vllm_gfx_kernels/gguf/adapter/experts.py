"""A layer's experts. vLLM builds it with no weights, unless the file has some of them in 16 bits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.activation import MoEActivation, apply_moe_activation
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase

from vllm_gfx_kernels.gguf import stored
from vllm_gfx_kernels.gguf.adapter import plugin
from vllm_gfx_kernels.gguf.adapter.held import Blocks, Repacked, fixed, is_ours
from vllm_gfx_kernels.gguf.stored import Stored
from vllm_gfx_kernels.quantized.adapter import routed
from vllm_gfx_kernels.quantized.mixture import Routed


@dataclass(frozen=True)
class Stacks:
    gate: Stored
    up: Stored
    down: Stored


def alternates(layer: Any) -> bool:
    """gpt-oss's activation takes a gate and its value side by side."""
    return bool(layer.activation == MoEActivation.SWIGLUOAI)


class GgufExpertsMethod(FusedMoEMethodBase):  # type: ignore[misc]
    """On the plugin's kernels."""

    def create_weights(self, *_: object, **__: object) -> None:
        if self.moe.is_lora_enabled:
            raise ValueError("A GGUF file's quantised experts do not support LoRA")

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: object, **__: object
    ) -> Tensor:
        own = topk_ids if layer.expert_map is None else layer.expert_map[topk_ids].where(topk_ids >= 0, -1)
        choices = own.int().contiguous()

        def product(x: Tensor, parts: Any, bias: Tensor | None) -> Tensor:
            outs = [plugin.by_choice(x, each.data, each.kind, choices) for each in parts]
            out: Tensor = outs[0] if len(outs) == 1 else stored.joined(outs, -1, alternates(layer))
            return out if bias is None else out + bias[choices.flatten()] * (choices >= 0).view(-1, 1)

        projected = product(x.contiguous(), layer.up, layer.w13_bias)
        activated = projected.new_empty(len(projected), projected.size(1) // 2)
        apply_moe_activation(layer.activation, activated, projected)
        parts = product(activated, layer.down, layer.w2_bias).view(*choices.shape, x.size(1))
        return parts.mul_(topk_weights[..., None]).sum(1)


class GfxGgufExpertsMethod(GgufExpertsMethod):
    def routed(self, layer: Any) -> Routed:
        activation, biases = routed.ACTIVATIONS[layer.activation, None], (layer.w13_bias, layer.w2_bias)
        return Routed(
            layer.up[0].matrix, layer.down[0].matrix, *biases, activation, layer.expert_map, rounds=True
        )

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: object, **__: object
    ) -> Tensor:
        return routed.experts(x, topk_ids, topk_weights, self.routed(layer))


def share(layer: Any, block: int) -> slice:
    """This GPU's blocks of the intermediate size. Where they do not divide, the first GPU gets more."""
    ranks, count = layer.moe_config.moe_parallel_config, layer.moe_config.intermediate_size // block
    if count < ranks.tp_size:
        raise ValueError(f"The GGUF file's experts have fewer blocks in a row ({count}) than there are GPUs")
    return slice(*(-(-count * rank // ranks.tp_size) for rank in (ranks.tp_rank, ranks.tp_rank + 1)))


def local(layer: Any) -> slice | Tensor:
    if layer.expert_map is None:
        return slice(None)
    order: Tensor = layer.expert_map[: layer.global_num_experts].cpu().argsort()
    return order[-layer.local_num_experts :]


def fill_plain(layer: Any, weights: Stacks, rows: slice) -> None:
    experts, both = local(layer), layer.w13_weight.data.zero_()
    places = (both[:, 0::2], both[:, 1::2]) if alternates(layer) else both.chunk(2, 1)
    values = (
        *(each[:, rows][experts].values() for each in (weights.gate, weights.up)),
        weights.down[experts].values()[..., rows],
    )
    for place, each in zip((*places, layer.w2_weight.data.zero_()), values, strict=True):
        place[:, : each.size(1), : each.size(2)].copy_(each.clone())


def fill(layer: Any, weights: Stacks, biases: Stacks | None, device: torch.device) -> None:
    is_quantised = isinstance(layer.quant_method, GgufExpertsMethod)
    block, experts = weights.down.block if is_quantised else 1, local(layer)
    blocks = share(layer, block)
    rows = slice(blocks.start * block, blocks.stop * block)
    layer.w13_bias = layer.w2_bias = None
    if biases:
        both = [each.values()[experts][:, rows] for each in (biases.gate, biases.up)]
        last = biases.down.values()[experts] * (layer.moe_config.moe_parallel_config.tp_rank == 0)
        joined = stored.joined(both, -1, alternates(layer))
        layer.w13_bias, layer.w2_bias = (
            fixed(each.to(device, layer.params_dtype)) for each in (joined, last)
        )
    if not is_quantised:
        fill_plain(layer, weights, rows)
        return
    gate, up, down = (
        weights.gate[:, rows][experts],
        weights.up[:, rows][experts],
        weights.down[:, :, blocks][experts],
    )

    holder = Repacked if is_ours([gate, up]) and is_ours([down]) else Blocks
    if holder is Repacked:
        layer.quant_method = GfxGgufExpertsMethod(layer.moe_config)

    def held(*runs: list[Stored]) -> torch.nn.ModuleList:
        pieces = (stored.slices(run, device, alternates(layer)) for run in runs)
        return torch.nn.ModuleList(holder(run[0].kind, each) for run, each in zip(runs, pieces, strict=True))

    layer.up, layer.down = held([gate, up]) if gate.kind == up.kind else held([gate], [up]), held([down])
