"""The kernels of vllm-gguf-plugin, which read GGUF's own blocks. They come from a llama.cpp of 2024."""

import importlib
from typing import Any

import gguf
import torch
from gguf import GGMLQuantizationType as Kind
from torch import Tensor
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size

MODULE, NAMESPACE = "_C_gguf", "vllm_gfx_gguf"
MOST_CHOICES = 2**17
"""Of one launch. Their tiles lie along the y of a grid, for which RDNA 4 has 16 bits."""


def operators() -> Any:
    importlib.import_module(MODULE)
    return torch.ops._C_gguf


def columns_of(blocks: Tensor, kind: int) -> int:
    weights, size = gguf.GGML_QUANT_SIZES[Kind(kind)]
    return blocks.size(-1) // size * weights


def has_tiles(kind: int, columns: int) -> bool:
    """The kernels for batches would read past the end of a row that does not fill whole tiles."""
    return Kind(kind).name.startswith("Q") and columns % (512 if kind in (Kind.Q2_K, Kind.Q3_K) else 256) == 0


@torch.library.custom_op(f"{NAMESPACE}::expand", mutates_args=())
def expand(blocks: Tensor, kind: int, dtype: torch.dtype) -> Tensor:
    values: Tensor = operators().ggml_dequantize(blocks, kind, len(blocks), columns_of(blocks, kind), dtype)
    return values


@torch.library.custom_op(f"{NAMESPACE}::linear", mutates_args=())
def linear(x: Tensor, blocks: Tensor, kind: int) -> Tensor:
    """The limits are the plugin's own."""
    few, many = (6, 2) if Kind(kind).name.startswith("Q") else (16, 8)
    out: Tensor = x.new_empty(0, len(blocks))
    if 0 < len(x) <= (many if len(blocks) > 5120 else few):
        out = operators().ggml_mul_mat_vec_a8(blocks, x.contiguous(), kind, len(blocks))
    elif len(x) and has_tiles(kind, x.size(1)):
        out = operators().ggml_mul_mat_a8(blocks, x.contiguous(), kind, len(blocks))
    elif len(x):
        out = x @ expand(blocks, kind, x.dtype).T
    return out


@torch.library.custom_op(f"{NAMESPACE}::by_choice", mutates_args=())
def by_choice(x: Tensor, blocks: Tensor, kind: int, choices: Tensor) -> Tensor:
    """A row for each choice, of zeros for a choice of -1. x has a row for each token, or for each choice."""
    if choices.numel() > MOST_CHOICES:
        halves = zip(x.unflatten(0, (len(choices), -1)).chunk(2), choices.chunk(2), strict=True)
        return torch.cat([by_choice(rows.flatten(0, 1), blocks, kind, own) for rows, own in halves])
    sizes, out = (kind, blocks.size(1)), x.new_empty(0, blocks.size(1))
    if len(choices) > 64 and has_tiles(kind, x.size(1)):
        listed = moe_align_block_size(choices, operators().ggml_moe_get_block_size(kind), len(blocks))
        out = operators().ggml_moe_a8(x, blocks, *listed, *sizes, choices.numel() // len(x), len(x))
    elif len(x):
        out = operators().ggml_moe_a8_vec(x, blocks, choices, choices.numel() // len(x), *sizes, len(x))
    return out


expand.register_fake(
    lambda blocks, kind, dtype: blocks.new_empty(blocks.size(0), columns_of(blocks, kind), dtype=dtype)
)
linear.register_fake(lambda x, blocks, kind: x.new_empty(x.size(0), blocks.size(0)))
by_choice.register_fake(lambda x, blocks, kind, choices: x.new_empty(choices.numel(), blocks.size(1)))
