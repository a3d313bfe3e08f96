"""Experts whose share on a GPU, or whose groups, are not of a size that a kernel takes.

vLLM is shown another checkpoint of the same values. Its experts are padded with zeros until every GPU's share is
whole chunks, and its groups are small enough to divide a share, each with the scale of the group that it is part of.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts

from vllm_gfx_kernels.quantized.adapter import experts
from vllm_gfx_kernels.quantized.layout import CHUNK

Group = tuple[int, int]
"""The rows and the columns that share a scale. Columns of -1 are a whole row."""
LARGEST_GROUP = 128
INTEGERS = ("MoeWNA16Method", "CompressedTensorsWNA16MoEMethod")


def resized(tensor: Tensor, dimension: int, length: int) -> Tensor:
    """Cut, or padded with zeros."""
    shape = list(tensor.shape)
    shape[dimension] = length - shape[dimension]
    if shape[dimension] <= 0:
        return tensor.narrow(dimension, 0, length)
    return torch.cat([tensor, tensor.new_zeros(shape)], dimension)


@dataclass(frozen=True)
class Layout:
    hidden: int
    intermediate: int
    padded: int
    stored: Group | None
    shown: Group | None

    def of(self, loaded: Tensor, name: str, is_down: bool) -> Tensor:
        """One of an expert's tensors, whose outputs come before its inputs."""
        is_scale = "scale" in name or "zero" in name
        if (loaded.numel() == 1 and not (is_scale and self.stored)) or "shape" in name:
            return loaded
        if "bias" in name or loaded.dim() == 1:
            return loaded if is_down else self.pad(loaded, -1)
        if not (is_scale and self.stored and self.shown):
            return loaded if is_down and loaded.size(-1) == 1 else self.pad(loaded, -1 if is_down else -2)
        sizes = (self.hidden, self.padded) if is_down else (self.padded, self.hidden)
        for dimension, size, stored, shown in zip((-2, -1), sizes, self.stored, self.shown, strict=True):
            if stored != 1:
                repeats = (size if stored == -1 else stored) // shown
                loaded = resized(loaded.repeat_interleave(repeats, dimension), dimension, size // shown)
            elif not is_down:
                loaded = self.pad(loaded, dimension)
        return loaded

    def pad(self, loaded: Tensor, dimension: int) -> Tensor:
        return resized(loaded, dimension, loaded.size(dimension) * self.padded // self.intermediate)


def stored_group(method: Any) -> Group | None:
    if type(method).__name__ in INTEGERS:
        return 1, getattr(method, "quant_config", method).group_size
    # A method that quantises at load makes its own blocks.
    block = None if method.uses_meta_device else getattr(method, "weight_block_size", None)
    return (block[0], block[1]) if block else None


def show_group(method: Any, rows: int, columns: int) -> None:
    if type(method).__name__ == "MoeWNA16Method":
        method.quant_config = copy.copy(method.quant_config)
        method.quant_config.group_size = columns
    elif type(method).__name__ in INTEGERS:
        method.strategy, method.group_size = "group", columns
        method.weight_quant = method.weight_quant.model_copy(
            update={"strategy": "group", "group_size": columns}
        )
    else:
        method.weight_block_size = method.moe_block_shape = [rows, columns]
        method.weight_scale_refine = None


def is_ours(layer: Any) -> bool:
    kernel = getattr(layer.quant_method, "experts_cls", None)
    if kernel is experts.GfxMxfp4Experts:
        return type(layer) is RoutedExperts  # gpt-oss's own class pads them in the same way.
    return kernel is experts.GfxFp8Experts or type(layer.quant_method).__name__ in INTEGERS


def fit(layer: Any) -> Callable[..., Any]:
    """Changes the sizes of experts that have no weights yet, and gives the loader of their weights."""
    weight_loader: Callable[..., Any] = layer.weight_loader
    if not is_ours(layer):
        return weight_loader
    moe, stored = layer.moe_config, stored_group(layer.quant_method)
    share, shown = -(-moe.intermediate_size_per_partition // CHUNK) * CHUNK, None
    if stored:
        rows, columns = stored
        size = math.gcd(share, layer.hidden_size, LARGEST_GROUP if columns == -1 else columns)
        shown = math.gcd(rows, size), size
    if share == moe.intermediate_size_per_partition:
        if shown == stored:
            return weight_loader
    elif moe.is_lora_enabled:
        raise ValueError(
            f"A GPU's share of each expert is {moe.intermediate_size_per_partition} wide. Our kernels pad it to "
            f"{share}, and cannot do that with LoRA. Use --enable-expert-parallel, or fewer GPUs."
        )
    layout = Layout(layer.hidden_size, moe.intermediate_size, share * moe.tp_size, stored, shown)
    moe.intermediate_size = layout.padded
    moe.intermediate_size_per_partition = moe.intermediate_size_per_partition_unpadded = share
    if shown:
        show_group(layer.quant_method, *shown)

    def load(
        param: Any,
        loaded_weight: Tensor,
        weight_name: str,
        shard_id: str,
        expert_id: int,
        return_success: bool = False,
    ) -> Any:
        if layer._map_global_expert_id_to_local_expert_id(expert_id) != -1:
            loaded_weight = layout.of(
                loaded_weight, weight_name.rpartition("experts")[2], shard_id.endswith("w2")
            )
        return weight_loader(param, loaded_weight, weight_name, shard_id, expert_id, return_success)

    vars(load)["supports_moe_loading"] = True
    return load
