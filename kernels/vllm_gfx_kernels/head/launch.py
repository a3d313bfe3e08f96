"""A head's copy in 4 bits, and the logits of its best rows."""

import torch
import triton
from torch import Tensor

from vllm_gfx_kernels.head import kernels
from vllm_gfx_kernels.quantized import launch as quantized
from vllm_gfx_kernels.quantized import layout
from vllm_gfx_kernels.quantized.layout import Matrix
from vllm_gfx_kernels.quantized.rounding import LEAST_SCALES, ROWS_AT_ONCE
from vllm_gfx_kernels.sampling import kernels as shared
from vllm_gfx_kernels.sampling import launch as sampling
from vllm_gfx_kernels.workgroups import wave

BEST = 256
GROUP = 128
LEAST_ROWS = 16 * BEST
MOST_COLUMNS = 16384
LEAST_BITS = 6  # Of a packed head's weights. With fewer, the copy would save too little.
Weight = Tensor | Matrix
"""A head in 16 bits, or a packed one."""


def shape_of(weight: Weight) -> tuple[int, ...]:
    return (weight.rows, weight.columns) if isinstance(weight, Matrix) else weight.shape


def takes(weight: Weight) -> bool:
    rows, columns = shape_of(weight)
    is_readable = isinstance(weight, Matrix) or (weight.dtype in LEAST_SCALES and weight.stride(1) == 1)
    return (
        is_readable
        and 8 * weight.nbytes >= LEAST_BITS * rows * columns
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


def rows_of(weight: Weight, part: slice) -> Tensor:
    if isinstance(weight, Matrix):
        return quantized.expand(weight.part(part.start, part.stop), torch.float16)
    return weight[part]


def in_four_bits(weight: Weight) -> Matrix:
    (rows, columns), first = shape_of(weight), rows_of(weight, slice(0, 1))
    pairs = first.new_empty(rows, columns // 2, dtype=torch.uint8)
    scales = first.new_empty(rows, triton.cdiv(columns, GROUP))
    zeros = torch.empty_like(scales, dtype=torch.uint8)
    for start in range(0, rows, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        codes, scales[part], zeros[part] = rounded(rows_of(weight, part))
        pairs[part] = codes[:, ::2] | codes[:, 1::2] << 4
    return layout.pack(layout.Format.INT4, pairs, scales, zeros, is_paired=True, group=(1, GROUP))


def refine(rough: Tensor, size: int, x: Tensor, weight: Weight, bias: Tensor | None) -> Tensor:
    """Exact logits for the best of the first `size` rough ones, and -inf for the rest."""
    tokens, stride = rough.shape
    out, maxima, listed = torch.empty_like(rough), sampling.by_group(rough), sampling.by_group(rough)
    best = maxima.new_empty(tokens, BEST)
    shape = {"GROUPS": maxima.size(1), "num_warps": sampling.THREADS // wave()}
    shared.gfx_logits_maxima[sampling.grid(rough)](
        rough, stride, size, None, None, maxima, None, out, **shape
    )
    kernels.gfx_head_choose[(tokens,)](rough, stride, size, maxima, listed, best, BEST=BEST, **shape)
    exact = quantized.expand(weight, torch.float16, best.flatten()) if isinstance(weight, Matrix) else weight
    columns = exact.size(1)
    rows = 2 if columns <= 4096 else 1
    kernels.gfx_head_exact[BEST // rows, tokens](
        x,
        x.stride(0),
        exact,
        exact.stride(0),
        bias,
        best,
        out,
        stride,
        columns,
        BEST,
        rows,
        exact is not weight,
        num_warps=256 // wave(),
    )
    return out


def first_pass(x: Tensor, copy: Matrix, bias: Tensor | None, rounds: bool) -> Tensor:
    """`vllm-gfx tune` compares these, since rounding may change which of the last rows are refined."""
    return quantized.linear(x, copy, bias, rounds).contiguous()


def logits(x: Tensor, weight: Weight, copy: Matrix, bias: Tensor | None, size: int) -> Tensor:
    """The rows after the first `size` pad the vocabulary."""
    x = x.contiguous()
    rounds = isinstance(weight, Matrix)  # Or a batch would take more arithmetic than in GGUF's whole head.
    return refine(first_pass(x, copy, bias, rounds), size, x, weight, bias)
