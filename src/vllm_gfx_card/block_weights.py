"""Synthetic matrices in GGUF's own formats."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_gfx_kernels.quantized import layout
from vllm_gfx_kernels.quantized.layout import Format as Kind

NON_LINEAR = torch.tensor([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
# The weights that share a scale and a minor, with 0 for none, and a weight's typical size.
BLOCKS = {
    Kind.Q4_1: (32, 0, 10),
    Kind.Q5_0: (32, 0, 10),
    Kind.Q5_1: (32, 0, 20),
    Kind.Q4_K: (256, 32, 250),
    Kind.Q5_K: (256, 32, 600),
    Kind.Q6_K: (256, 16, 1400),
    Kind.IQ4_NL: (32, 0, 70),
    Kind.IQ4_XS: (256, 32, 1300),
}
IN_PAIRS = (Kind.Q4_1, Kind.Q5_1, Kind.Q4_K, Kind.Q5_K)


@dataclass(frozen=True)
class Blocks:
    kind: Kind
    values: Tensor
    scales: Tensor
    minors: Tensor | None

    def exact(self) -> Tensor:
        def spread(each: Tensor) -> Tensor:
            each = each.double() if self.kind in IN_PAIRS else each.double()[..., None]
            return each.repeat_interleave(self.values.size(-1) // each.size(-2), dim=-2)

        factors, codes = spread(self.scales), self.values.long()
        if self.minors is not None:
            factors = factors * spread(self.minors)
        if self.kind in IN_PAIRS:
            return factors[..., 0] * codes + factors[..., 1] * (1 if self.minors is None else -1)
        if self.kind in (Kind.Q5_0, Kind.Q6_K):
            return factors[..., 0] * (codes - (1 << self.kind.bits - 1))
        return factors[..., 0] * NON_LINEAR[codes]

    def on(self, device: str = "cpu") -> layout.Matrix:
        minors = None if self.minors is None else self.minors.to(device)
        return layout.pack(self.kind, self.values.to(device), self.scales.to(device), minors)


def blocks(*shape: int, kind: Kind, seed: int = 0) -> Blocks:
    """It takes activations of about 1 to results of about 1."""
    generator, (*rows, inputs) = torch.Generator().manual_seed(seed), shape
    (block, span, size), pair = BLOCKS[kind], [2] * (kind in IN_PAIRS)
    values = torch.randint(2**kind.bits, shape, generator=generator, dtype=torch.uint8)
    scales = torch.randn(*rows, inputs // block, *pair, generator=generator)
    scales /= size * inputs**0.5
    minors = None
    if span:
        least, most = {Kind.Q6_K: (-128, 128), Kind.IQ4_XS: (-32, 32)}.get(kind, (0, 64))
        minors = torch.randint(least, most, (*rows, inputs // span, *pair), generator=generator)
        minors = minors.char() if least else minors.byte()
    return Blocks(kind, values, scales.half(), minors)
