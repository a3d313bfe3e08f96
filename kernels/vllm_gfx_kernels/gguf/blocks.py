"""Takes GGUF's blocks apart, with no loss, into the codes, scales and minors that `layout.pack` wants.

Blocks are uint8 [..., rows, blocks of a row, bytes of a block]. Nothing here reads a tensor's values.
"""

from collections.abc import Callable

import torch
from gguf import GGMLQuantizationType as Kind
from torch import Tensor

from vllm_gfx_kernels.quantized import layout
from vllm_gfx_kernels.quantized.layout import Format, Matrix

Parts = tuple[Tensor, Tensor, Tensor | None]
TWICE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12)


def fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Every `run` bytes hold several runs of values, the first of them in their lowest bits."""
    runs = torch.unflatten(data, -1, (-1, 1, run))
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=data.device)
    return (runs >> shifts[:, None]).bitwise_and_((1 << bits) - 1).flatten(-3)


def halves(data: Tensor) -> Tensor:
    return data.clone(memory_format=torch.contiguous_format).view(torch.float16)


def four_bits(blocks: Tensor) -> Parts:
    return fields(blocks[..., 2:], 4, 16), halves(blocks[..., :2])[..., 0], None


def q4_1(blocks: Tensor) -> Parts:
    return fields(blocks[..., 4:], 4, 16), halves(blocks[..., :4]), None


def q5_0(blocks: Tensor) -> Parts:
    scale, high, low = blocks.split([2, 4, 16], -1)
    return fields(low, 4, 16) | fields(high, 1, 1) << 4, halves(scale)[..., 0], None


def q5_1(blocks: Tensor) -> Parts:
    return q5_0(blocks[..., 2:])[0], halves(blocks[..., :4]), None


def q8_0(blocks: Tensor) -> Parts:
    return blocks[..., 2:] ^ 128, halves(blocks[..., :2])[..., 0], None


def six_bit_pairs(data: Tensor) -> Tensor:
    """A scale and a minimum for each 32 weights. The last four of each are split over two bytes."""
    first = data[..., :8].unflatten(-1, (2, 4))
    last = fields(data[..., 8:], 4, 4).unflatten(-1, (2, 4)) | first >> 6 << 4
    return torch.cat([first & 63, last], -1).mT.flatten(-3, -2)


def q4_k(blocks: Tensor) -> Parts:
    scales, pairs, low = blocks.split([4, 12, 128], -1)
    return fields(low, 4, 32), halves(scales), six_bit_pairs(pairs)


def q5_k(blocks: Tensor) -> Parts:
    scales, pairs, high, low = blocks.split([4, 12, 32, 128], -1)
    return fields(low, 4, 32) | fields(high, 1, 32) << 4, halves(scales), six_bit_pairs(pairs)


def q6_k(blocks: Tensor) -> Parts:
    low, high, minors, scale = blocks.split([128, 64, 16, 2], -1)
    codes = fields(low, 4, 64) | fields(high, 2, 32) << 4
    return codes, halves(scale)[..., 0], minors.flatten(-2).view(torch.int8)


def iq4_xs(blocks: Tensor) -> Parts:
    scale, high, low, codes = blocks.split([2, 2, 4, 128], -1)
    minors = (fields(low, 4, 1) | fields(high, 2, 1) << 4).view(torch.int8) - 32
    return fields(codes, 4, 16), halves(scale)[..., 0], minors.flatten(-2)


def mxfp4(blocks: Tensor) -> Parts:
    return fields(blocks[..., 1:], 4, 16), blocks[..., 0], None


OURS: dict[Kind, tuple[Format, Callable[[Tensor], Parts]]] = {
    Kind.Q4_0: (Format.INT4, four_bits),
    Kind.Q4_1: (Format.Q4_1, q4_1),
    Kind.Q5_0: (Format.Q5_0, q5_0),
    Kind.Q5_1: (Format.Q5_1, q5_1),
    Kind.Q8_0: (Format.INT8, q8_0),
    Kind.Q4_K: (Format.Q4_K, q4_k),
    Kind.Q5_K: (Format.Q5_K, q5_k),
    Kind.Q6_K: (Format.Q6_K, q6_k),
    Kind.IQ4_NL: (Format.IQ4_NL, four_bits),
    Kind.IQ4_XS: (Format.IQ4_XS, iq4_xs),
    Kind.MXFP4: (Format.MXFP4, mxfp4),
}


def unpacked(kind: Kind, blocks: Tensor) -> Parts:
    codes, scales, minors = OURS[kind][1](blocks)
    return codes.flatten(-2), scales, minors


def repacked(kind: Kind, blocks: Tensor) -> Matrix:
    return layout.pack(OURS[kind][0], *unpacked(kind, blocks))


def as_q5_0(blocks: Tensor) -> Tensor:
    """MXFP4, for kernels that lack it. Only a block whose weights are all below 2^-21 changes: it becomes zeros."""
    codes, exponents, _ = mxfp4(blocks)
    steps = [16 + sign * each for sign in (1, -1) for each in TWICE_E2M1]
    codes = torch.tensor(steps, dtype=torch.uint8, device=blocks.device)[codes.int()]
    scales = (exponents[..., None].float() - 128).exp2().half().view(torch.uint8)
    high = layout.merged((codes >> 4).unflatten(-1, (4, 8)), 1, -1)
    return torch.cat([scales, high, layout.merged((codes & 15).unflatten(-1, (2, 16)), 4, -2)], -1)
