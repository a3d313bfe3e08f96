"""The operator of dot_gemm.hip, and what it takes."""

import torch
from torch import Tensor

from vllm_gfx_kernels.extension import operators

MOST_TOKENS = 32
MOST_ROWS = 65535 * 16

operators.define("wvSplitK_dot(Tensor weight, Tensor x, Tensor? bias) -> Tensor")


def shape_of_product(weight: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    return x.new_empty(x.size(0), weight.size(0))


torch.library.register_fake("vllm_gfx::wvSplitK_dot", shape_of_product, lib=operators)


def takes(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    rows, columns = weight.shape
    return (
        x.dtype in (torch.float16, torch.bfloat16)
        and all(each is None or (each.dtype == x.dtype and each.is_contiguous()) for each in (weight, bias))
        and 0 < x.numel() <= MOST_TOKENS * columns
        and rows <= MOST_ROWS
        and columns % 8 == 0
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out: Tensor = torch.ops.vllm_gfx.wvSplitK_dot(weight, x.reshape(-1, x.size(-1)).contiguous(), bias)
    return out.reshape(*x.shape[:-1], weight.size(0))
