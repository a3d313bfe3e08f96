"""GPTQ's act-order, in which g_idx names each input's group. vLLM itself refuses it."""

from typing import Any

import torch
from vllm.model_executor.utils import set_weight_attrs

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on

NOT_SPLIT = (
    "GPTQ act-order (desc_act=True) does not work with tensor parallelism. "
    "Use --pipeline-parallel-size, or a checkpoint without act-order."
)


def is_loaded(desc_act: bool, group_size: int) -> bool:
    return desc_act and group_size != -1 and is_on(choice.INTEGERS)


def check_split(settings: dict[str, Any]) -> None:
    """Only static groups keep their inputs together, so that a GPU's share is whole groups."""
    if not any(each.get("static_groups") for each in (settings, settings.get("meta") or {})):
        raise ValueError(NOT_SPLIT)


def add_index(layer: torch.nn.Module, kernel: type, projections: int, inputs: int, group_size: int) -> None:
    """Each fused projection has a row of its own, because a reload counts what is copied into a layer."""
    if not hasattr(kernel, "sorts_inputs"):
        raise ValueError(f"{kernel.__name__} cannot run GPTQ's act-order (desc_act=True).")

    def load(param: torch.nn.Parameter, loaded: torch.Tensor, shard: Any = None) -> None:
        if len(loaded) != inputs and not bool((loaded.diff() >= 0).all()):
            raise ValueError(NOT_SPLIT)
        shards = range(projections) if shard is None else shard if isinstance(shard, tuple) else [shard]
        for each in shards:
            param.data["qkv".index(each) if isinstance(each, str) else each].copy_(loaded[:inputs])

    in_order = torch.arange(inputs, dtype=torch.int32).repeat(projections, 1) // group_size
    layer.register_parameter("g_idx", torch.nn.Parameter(in_order, requires_grad=False))
    set_weight_attrs(layer.g_idx, {"weight_loader": load})


def input_order(index: torch.Tensor, group_size: int) -> torch.Tensor | None:
    """The inputs sorted by group, or None where they are."""
    groups, order = index[0].sort(stable=True)
    if not torch.equal(groups, torch.arange(len(groups), device=index.device).int() // group_size):
        raise ValueError(f"g_idx does not put {len(groups)} inputs in groups of {group_size}.")
    if not bool((index == index[0]).all()):
        raise ValueError("Projections that vLLM fuses have different act-orders (g_idx).")
    return None if torch.equal(groups, index[0]) else order


def reordered(weights: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """Weights, one or two in a byte, with their inputs in this order."""
    if weights.size(1) == len(order):
        return weights.index_select(1, order)
    values = torch.stack([weights & 15, weights >> 4], dim=-1).flatten(1).index_select(1, order)
    return values[:, 0::2] | values[:, 1::2] << 4
