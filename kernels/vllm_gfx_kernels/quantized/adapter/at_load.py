"""VLLM_GFX_ROUND_TO_INT8: the linear layers that a checkpoint leaves in 16 bits, and lm_head, get 8."""

from typing import Any, NoReturn

import torch
from torch import Tensor
from vllm.model_executor.layers import linear, vocab_parallel_embedding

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


def round_layers(model: torch.nn.Module) -> None:
    """With --fast, lm_head keeps its bits for the exact pass over its best rows."""
    if not (choice.is_asked(choice.ROUNDING) and is_on(choice.INTEGER_LINEAR)):
        return
    kinds = LAYERS if choice.is_set(choice.FAST) else (*LAYERS, vocab_parallel_embedding.ParallelLMHead)
    layers: list[Any] = [each for each in model.modules() if isinstance(each, kinds)]
    for layer in (each for each in layers if type(each.quant_method) in PLAIN):
        weight = layer.weight.data
        is_large = weight.dim() == 2 and len(weight) > MOST_KEPT_ROWS
        if is_large and weight.dtype in DTYPES and (group := rounding.group_of(weight)):
            matrix = layout.pack(layout.Format.INT8, *rounding.to_int8(weight, group))
            layer.held, layer.quant_method = hold(layer, matrix, "rounded"), RoundedMethod()
            del layer.weight  # An embedding that is tied to it keeps it.
            layer.weight = RoundedAway(weight)
