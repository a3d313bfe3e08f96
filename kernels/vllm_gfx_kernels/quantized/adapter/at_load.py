"""VLLM_GFX_ROUND_TO_INT8: the linear layers that a checkpoint leaves in 16 bits, and lm_head, get 8."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, vocab_parallel_embedding
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized import launch, layout, rounding
from vllm_gfx_kernels.quantized.adapter import decode, routed
from vllm_gfx_kernels.quantized.adapter.held import DTYPES, hold
from vllm_gfx_kernels.quantized.mixture import Routed

# A router is a ReplicatedLinear, and keeps its bits: a small change there can choose other experts.
LAYERS = (linear.ColumnParallelLinear, linear.RowParallelLinear)
PLAIN = (linear.UnquantizedLinearMethod, vocab_parallel_embedding.UnquantizedEmbeddingMethod)
# A layer with no more outputs costs nothing to read, and steers something, as a delta net's decay.
MOST_KEPT_ROWS = 128


class RoundedAway:
    """Takes the place of a weight. Its type, device and shape can still be asked, and its values cannot."""

    def __init__(self, weight: Tensor) -> None:
        self.dtype, self.device, self.shape = weight.dtype, weight.device, weight.shape

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"This model reads a weight that {choice.ROUNDING} or --fast has rounded. Start it without them."
        )

    def __getitem__(self, index: object) -> object:
        return self.data


class GfxRoundedMethod(linear.LinearMethodBase):  # type: ignore[misc]
    def __init__(self) -> None:
        self.rounds = choice.is_set(choice.FAST)

    def create_weights(self, *_: object, **__: object) -> None:
        raise NotImplementedError("These weights are made from loaded ones.")

    def matrix(self, layer: Any) -> layout.Matrix:
        found: layout.Matrix = layer.held.of(layer)
        return found

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return launch.linear(x, self.matrix(layer), bias, self.rounds)


class RoundedExpertsMethod(FusedMoEMethodBase):  # type: ignore[misc]
    def __init__(self, theirs: Any, activation: launch.Activation) -> None:
        super().__init__(theirs.moe)
        experts = theirs.moe_kernel.fused_experts
        self.activation, self.biases = activation, (experts.w1_bias, experts.w2_bias)

    def create_weights(self, *_: object, **__: object) -> None:
        raise NotImplementedError("These weights are made from loaded ones.")

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def routed(self, layer: Any) -> Routed:
        up, down = (each.of(layer) for each in layer.held)
        return Routed(up, down, *self.biases, self.activation, layer.expert_map, rounds=True)

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: object, **__: object
    ) -> Tensor:
        return routed.experts(x, topk_ids, topk_weights, self.routed(layer))


def is_offloaded(layer: torch.nn.Module) -> bool:
    """Rounding would bring back to the GPU what --cpu-offload-gb has moved off it."""
    return any(getattr(each, "_vllm_is_uva_offloaded", False) for each in layer.parameters(recurse=False))


def round_experts(runner: Any) -> None:
    """Only those whose decode our kernels take anyway."""
    layer, moe = runner.routed_experts, runner.moe_config
    found = decode.described(layer, layer.w13_weight)
    if not (found and decode.is_plain(runner)) or moe.is_lora_enabled or moe.moe_parallel_config.enable_eplb:
        return
    stacks = {"w13_weight": found.up.weights.data, "w2_weight": found.down.weights.data}
    if is_offloaded(layer) or not all(
        groups := [rounding.group_of(each[0]) or 0 for each in stacks.values()]
    ):
        return
    layer.held = []
    for (name, stack), group in zip(stacks.items(), groups, strict=True):
        parts = (each.unflatten(0, stack.shape[:2]) for each in rounding.to_int8(stack.flatten(0, 1), group))
        matrix = layout.pack(layout.Format.INT8, *parts)
        getattr(layer, name).data = stack.new_empty(
            0
        )  # Or its storage would be kept for a result half its size.
        layer.held.append(hold(layer, matrix, name))
    method = RoundedExpertsMethod(layer.quant_method, found.activation)
    del layer.quant_method  # It is a module, whose place torch would give only to another.
    runner._replace_quant_method(method)


def with_plain_experts(model: torch.nn.Module) -> list[Any]:
    runners: list[Any] = [each for each in model.modules() if isinstance(each, MoERunner)]
    return [each for each in runners if type(each.routed_experts.quant_method) is UnquantizedFusedMoEMethod]


def round_layers(model: torch.nn.Module) -> None:
    """With --fast, experts are rounded too, and lm_head keeps its bits for the exact pass over its best rows."""
    if not (choice.is_asked(choice.ROUNDING) and is_on(choice.INTEGERS)):
        return
    kinds = LAYERS if choice.is_set(choice.FAST) else (*LAYERS, vocab_parallel_embedding.ParallelLMHead)
    for runner in with_plain_experts(model) if choice.is_set(choice.FAST) else ():
        round_experts(runner)
    # A shared expert is part of the launches of 16-bit experts only while it has 16 bits too.
    shared = (each.shared_experts for each in with_plain_experts(model))
    kept = {layer for each in shared if each for layer in each._layer.modules()}
    layers: list[Any] = [each for each in model.modules() if isinstance(each, kinds) and each not in kept]
    for layer in (each for each in layers if type(each.quant_method) in PLAIN and not is_offloaded(each)):
        weight = layer.weight.data
        is_large = weight.dim() == 2 and len(weight) > MOST_KEPT_ROWS
        if is_large and weight.dtype in DTYPES and (group := rounding.group_of(weight)):
            matrix = layout.pack(layout.Format.INT8, *rounding.to_int8(weight, group))
            layer.held, layer.quant_method = hold(layer, matrix, "rounded"), GfxRoundedMethod()
            del layer.weight  # An embedding that is tied to it keeps it.
            layer.weight = RoundedAway(weight)
