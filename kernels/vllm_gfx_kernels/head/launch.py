"""A head's copy in 4 bits, and the logits of its best rows."""

import torch
import triton
from torch import Tensor

from vllm_gfx_kernels.head import kernels
from vllm_gfx_kernels.quantized import launch as quantized
from vllm_gfx_kernels.quantized import layout
from vllm_gfx_kernels.quantized.rounding import LEAST_SCALES, ROWS_AT_ONCE
from vllm_gfx_kernels.sampling import kernels as shared
from vllm_gfx_kernels.sampling import launch as sampling
from vllm_gfx_kernels.workgroups import wave

BEST = 256
GROUP = 128
LEAST_ROWS = 16 * BEST
MOST_COLUMNS = 16384


def takes(weight: Tensor) -> bool:
    rows, columns = weight.shape
    return (
        weight.dtype in LEAST_SCALES
        and weight.stride(1) == 1
        and LEAST_ROWS <= rows <= sampling.MOST_TOKENS
        and columns <= MOST_COLUMNS
        and layout.can_pack(layout.Format.INT4, rows, columns, GROUP)
    )


def rounded(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Codes, scales and zero points. Sixteen steps span each group, and zero is one of them."""
    groups = layout.padded(weight.float(), 1, GROUP).unflatten(1, (-1, GROUP))
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = ((high - low) / 15 + LEAST_SCALES[weight.dtype]).to(weight.dtype)
    zeros = (-low / scales).round().clamp(0, 15)
    codes = ((groups / scales).round() + zeros).clamp(0, 15).byte().flatten(1)
    return codes[:, : weight.size(1)], scales[..., 0], zeros[..., 0].byte()


def in_four_bits(weight: Tensor) -> layout.Matrix:
    rows, columns = weight.shape
    pairs = weight.new_empty(rows, columns // 2, dtype=torch.uint8)
    scales = weight.new_empty(rows, triton.cdiv(columns, GROUP))
    zeros = torch.empty_like(scales, dtype=torch.uint8)
    for start in range(0, rows, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        codes, scales[part], zeros[part] = rounded(weight[part])
        pairs[part] = codes[:, ::2] | codes[:, 1::2] << 4
    return layout.pack(layout.Format.INT4, pairs, scales, zeros, is_paired=True, group=(1, GROUP))


def refine(rough: Tensor, size: int, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Exact logits for the best of the first `size` rough ones, and -inf for the rest."""
    tokens, stride = rough.shape
    out, maxima, listed = torch.empty_like(rough), sampling.by_group(rough), sampling.by_group(rough)
    best = maxima.new_empty(tokens, BEST)
    shape = {"GROUPS": maxima.size(1), "num_warps": sampling.THREADS // wave()}
    shared.gfx_logits_maxima[sampling.grid(rough)](
        rough, stride, size, None, None, maxima, None, out, **shape
    )
    kernels.gfx_head_choose[(tokens,)](rough, stride, size, maxima, listed, best, BEST=BEST, **shape)
    columns = weight.size(1)
    rows = 2 if columns <= 4096 else 1
    kernels.gfx_head_exact[BEST // rows, tokens](
        x,
        x.stride(0),
        weight,
        weight.stride(0),
        bias,
        best,
        out,
        stride,
        columns,
        BEST,
        rows,
        num_warps=256 // wave(),
    )
    return out


def first_pass(x: Tensor, copy: layout.Matrix, bias: Tensor | None) -> Tensor:
    """`vllm-gfx tune` compares these, since rounding may change which of the last rows are refined."""
    return quantized.linear(x, copy, bias).contiguous()


def logits(x: Tensor, weight: Tensor, copy: layout.Matrix, bias: Tensor | None, size: int) -> Tensor:
    """The rows after the first `size` pad the vocabulary."""
    x = x.contiguous()
    return refine(first_pass(x, copy, bias), size, x, weight, bias)
