"""Linear layers of which tensor parallelism gives a GPU a share that cuts the checkpoint's groups.

A share of the inputs grows to the whole groups around it, and the activations are padded with zeros to match.
A share of the outputs gets FP8 blocks of fewer rows, each with the scale of the block that it is part of.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.linear import LinearMethodBase

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized.layout import CHUNK

Loader = Callable[..., Any]
INTEGERS = ("AutoGPTQLinearMethod", "AutoAWQMarlinLinearMethod", "CompressedTensorsWNA16")
FP8 = ("Fp8LinearMethod", "CompressedTensorsW8A8Fp8", "CompressedTensorsW8A16Fp8")


def scheme_of(layer: Any) -> Any:
    return getattr(layer, "scheme", None) or layer.quant_method


def fp8_block(scheme: Any) -> list[int] | None:
    return scheme.weight_block_size if type(scheme).__name__ in FP8 and is_on(choice.FP8) else None


def input_group(layer: Any) -> int:
    """What a share of the inputs must be a multiple of."""
    scheme = scheme_of(layer)
    if block := fp8_block(scheme):
        return block[1] if layer.tp_size > 1 else 1
    name, whole_chunks = type(scheme).__name__, CHUNK if layer.tp_size > 1 else 1
    if name in INTEGERS:
        size = int(getattr(scheme, "quant_config", scheme).group_size)
        return size if size > 0 else whole_chunks
    return whole_chunks if name in FP8 and is_on(choice.FP8) else 1


class WholeGroups(LinearMethodBase):  # type: ignore[misc]
    """Shows `method` a wider layer, in which every GPU has the same number of whole groups."""

    def __init__(self, method: Any, layer: Any, group: int) -> None:
        self.method, self.group, self.inputs = method, group, layer.input_size
        share = layer.input_size_per_partition
        firsts = range(0, self.inputs, share)
        self.starts = [first - first % group for first in firsts]
        self.width = max(-(-(first % group + share) // group) for first in firsts) * group
        before = firsts[layer.tp_rank] % group
        self.padding = before, self.width - share - before

    def widened(self, loaded: Tensor, dimension: int) -> Tensor:
        """What lies past the end repeats the last element. Only zeros multiply it."""
        length = loaded.size(dimension)
        is_by_group = length == -(-self.inputs // self.group)
        elements, inputs = (1, self.group) if is_by_group else (length, self.inputs)
        starts = torch.tensor(self.starts, device=loaded.device) * elements // inputs
        places = starts[:, None] + torch.arange(self.width * elements // inputs, device=loaded.device)
        return loaded.index_select(dimension, places.flatten().clamp(max=length - 1))

    def create_weights(self, layer: Any, weight_loader: Loader, **sizes: Any) -> None:
        def load(param: Any, loaded_weight: Tensor) -> Any:
            if (dimension := getattr(param, "input_dim", None)) is not None:
                loaded_weight = self.widened(loaded_weight, dimension)
            return weight_loader(param, loaded_weight)

        wide = {"input_size_per_partition": self.width, "input_size": self.width * len(self.starts)}
        self.method.create_weights(layer=layer, weight_loader=load, **sizes | wide)
        layer.input_size_per_partition = sizes["input_size_per_partition"]

    def process_weights_after_loading(self, layer: Any) -> None:
        self.method.process_weights_after_loading(layer)

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        return self.method.apply(layer, torch.nn.functional.pad(x, self.padding), bias)


def method_for_inputs(layer: Any) -> Any:
    """For a RowParallelLinear that has no weights yet."""
    group = input_group(layer)
    is_whole = layer.input_size_per_partition % group == 0
    return layer.quant_method if is_whole else WholeGroups(layer.quant_method, layer, group)


def loader_for_outputs(layer: Any, weight_loader: Loader) -> Loader:
    """For a ColumnParallelLinear that has no weights yet."""
    scheme = scheme_of(layer)
    if layer.tp_size == 1 or not (block := fp8_block(scheme)):
        return weight_loader
    rows = math.gcd(block[0], *layer.output_partition_sizes)
    if rows == block[0] or rows % 4:
        return weight_loader
    scheme.weight_block_size = [rows, block[1]]

    def load(param: Any, loaded_weight: Tensor, *shard: Any, **named: Any) -> Any:
        if type(param).__name__ == "BlockQuantScaleParameter":
            loaded_weight = loaded_weight.repeat_interleave(block[0] // rows, dim=0)
        return weight_loader(param, loaded_weight, *shard, **named)

    return load
