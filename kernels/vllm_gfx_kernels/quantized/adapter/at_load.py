"""VLLM_GFX_ROUND_TO_INT8: the linear layers that a checkpoint leaves in 16 bits, and lm_head, get 8."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, vocab_parallel_embedding
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized import launch, layout, rounding
from vllm_gfx_kernels.quantized.adapter.held import DTYPES, hold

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


class RoundedMethod(linear.LinearMethodBase):  # type: ignore[misc]
    def __init__(self) -> None:
        self.rounds = choice.is_set(choice.FAST)

    def create_weights(self, *_: object, **__: object) -> None:
        raise NotImplementedError("These weights are made from loaded ones.")

    def matrix(self, layer: Any) -> layout.Matrix:
        found: layout.Matrix = layer.held.of(layer)
        return found

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return launch.linear(x, self.matrix(layer), bias, self.rounds)


def beside_plain_experts(model: torch.nn.Module) -> set[torch.nn.Module]:
    """A shared expert is part of the launches of 16-bit experts only while it has 16 bits too."""
    runners: list[Any] = [each for each in model.modules() if isinstance(each, MoERunner)]
    plain = (each for each in runners if type(each.routed_experts.quant_method) is UnquantizedFusedMoEMethod)
    return {layer for each in plain if each.shared_experts for layer in each.shared_experts._layer.modules()}


def round_layers(model: torch.nn.Module) -> None:
    """With --fast, lm_head keeps its bits for the exact pass over its best rows."""
    if not (choice.is_asked(choice.ROUNDING) and is_on(choice.INTEGER_LINEAR)):
        return
    kinds = LAYERS if choice.is_set(choice.FAST) else (*LAYERS, vocab_parallel_embedding.ParallelLMHead)
    kept = beside_plain_experts(model)
    layers: list[Any] = [each for each in model.modules() if isinstance(each, kinds) and each not in kept]
    for layer in (each for each in layers if type(each.quant_method) in PLAIN):
        weight = layer.weight.data
        is_large = weight.dim() == 2 and len(weight) > MOST_KEPT_ROWS
        if is_large and weight.dtype in DTYPES and (group := rounding.group_of(weight)):
            matrix = layout.pack(layout.Format.INT8, *rounding.to_int8(weight, group))
            layer.held, layer.quant_method = hold(layer, matrix, "rounded"), RoundedMethod()
            del layer.weight  # An embedding that is tied to it keeps it.
            layer.weight = RoundedAway(weight)
