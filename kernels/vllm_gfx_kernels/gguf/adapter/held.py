"""A matrix or a stack of them on the GPU, in the form that its kernel reads."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from gguf import GGMLQuantizationType as Kind
from torch import Tensor
from vllm.model_executor.layers.utils import dispatch_unquantized_gemm

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.gguf import blocks, stored
from vllm_gfx_kernels.gguf.adapter import plugin
from vllm_gfx_kernels.gguf.stored import PLAIN, Stored
from vllm_gfx_kernels.quantized import launch, layout
from vllm_gfx_kernels.quantized.layout import Matrix


def fixed(tensor: Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(tensor, requires_grad=False)


def whole(pieces: Iterable[Tensor]) -> torch.nn.Parameter:
    return fixed(torch.cat(list(pieces)))


class Plain(torch.nn.Module):
    def __init__(self, kind: Kind, pieces: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = whole(each.flatten(-2).view(PLAIN[kind]).to(dtype) for each in pieces)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        out: Tensor = dispatch_unquantized_gemm()(self, x, self.weight, bias)
        return out


class Blocks(torch.nn.Module):
    """For the plugin's kernels."""

    def __init__(self, kind: Kind, pieces: Iterable[Tensor]) -> None:
        super().__init__()
        if kind == Kind.MXFP4:
            kind, pieces = Kind.Q5_0, map(blocks.as_q5_0, pieces)
        self.kind, self.data = int(kind), whole(each.flatten(-2) for each in pieces)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        out: Tensor = plugin.linear(x.reshape(-1, x.size(-1)), self.data, self.kind)
        out = out.reshape(*x.shape[:-1], out.size(1))
        return out if bias is None else out + bias

    def look_up(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        out: Tensor = plugin.expand(self.data.index_select(0, rows.flatten()), self.kind, dtype)
        return out.reshape(*rows.shape, out.size(1))


class Repacked(torch.nn.Module):
    """For our kernel."""

    def __init__(self, kind: Kind, pieces: Iterable[Tensor]) -> None:
        super().__init__()
        packed = [blocks.repacked(kind, each) for each in pieces]
        tensors = zip(*(each.tensors for each in packed), strict=True)
        self.weights, self.scales, self.minors = (
            None if each[0] is None else whole(each) for each in tensors
        )
        self.decoder, self.columns = packed[0].decoder, packed[0].columns
        is_stack = packed[0].weights.ndim > 3
        self.rows = packed[0].rows if is_stack else sum(each.rows for each in packed)

    @property
    def matrix(self) -> Matrix:
        assert self.weights is not None
        return Matrix(self.weights, self.scales, self.minors, self.decoder, self.rows, self.columns)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return launch.linear(x, self.matrix, bias, rounds=True)

    def look_up(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        return launch.expand(self.matrix, dtype, rows)


def is_ours(parts: Sequence[Stored]) -> bool:
    """Whether our kernel takes these rows as one matrix, or one stack."""
    first, rows = parts[0], sum(each.shape[-2] for each in parts)
    if first.kind not in blocks.OURS or any(each.kind != first.kind for each in parts):
        return False
    return is_on(choice.GGUF) and layout.can_pack(
        blocks.OURS[first.kind][0], rows, first.shape[-1], first.block
    )


def hold(parts: Sequence[Stored], device: torch.device, dtype: torch.dtype) -> Any:
    """The rows of parts of one type, as one matrix."""
    kind, pieces = parts[0].kind, stored.slices(parts, device)
    if kind in PLAIN:
        return Plain(kind, pieces, dtype)
    return Repacked(kind, pieces) if is_ours(parts) else Blocks(kind, pieces)
