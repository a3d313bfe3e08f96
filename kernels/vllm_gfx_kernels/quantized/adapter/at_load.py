"""VLLM_GFX_ROUND_TO_INT8: the linear layers that a checkpoint leaves in 16 bits, and lm_head, get 8."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, vocab_parallel_embedding

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.quantized import rounding
from vllm_gfx_kernels.quantized.adapter.linear import DTYPES, multiplied

# A router is a ReplicatedLinear, and keeps its bits: a small change there can choose other experts.
LAYERS = (linear.ColumnParallelLinear, linear.RowParallelLinear, vocab_parallel_embedding.ParallelLMHead)
PLAIN = (linear.UnquantizedLinearMethod, vocab_parallel_embedding.UnquantizedEmbeddingMethod)


class RoundedAway:
    """Takes the place of a weight. Its type, device and shape can still be asked, and its values cannot."""

    def __init__(self, weight: Tensor) -> None:
        self.dtype, self.device, self.shape = weight.dtype, weight.device, weight.shape

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"This model reads a weight that {choice.ROUNDING} has rounded. Unset it.")

    def __getitem__(self, index: object) -> object:
        return self.data


class RoundedMethod(linear.LinearMethodBase):  # type: ignore[misc]
    def __init__(self, layout: tuple[object, ...]) -> None:
        self.layout = layout

    def create_weights(self, *_: object, **__: object) -> None:
        raise NotImplementedError("These weights are made from loaded ones.")

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return multiplied(x, (layer.rounded_weight, layer.rounded_scales, *self.layout), bias, False)


def round_layers(model: torch.nn.Module) -> None:
    if not choice.is_asked(choice.ROUNDING):
        return
    layers: list[Any] = [each for each in model.modules() if isinstance(each, LAYERS)]
    for layer in (each for each in layers if type(each.quant_method) in PLAIN):
        weight = layer.weight.data
        if weight.dim() == 2 and weight.dtype in DTYPES and (matrix := rounding.to_int8(weight)):
            layer.rounded_weight, layer.rounded_scales, *layout = matrix.operands()
            layer.quant_method = RoundedMethod(tuple(layout))
            del layer.weight  # An embedding that is tied to it keeps it.
            layer.weight = RoundedAway(weight)
