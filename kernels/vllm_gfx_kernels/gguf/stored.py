"""A tensor as it lies in a file, and its way to the GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import gguf
import torch
from gguf import GGMLQuantizationType as Kind
from torch import Tensor

from vllm_gfx_kernels.quantized.layout import TILE_ROWS

PLAIN = {Kind.F32: torch.float32, Kind.F16: torch.float16, Kind.BF16: torch.bfloat16}
WEIGHTS_AT_ONCE = 2**26  # Repacking holds about four bytes for each of so many.


@dataclass(frozen=True)
class Stored:
    kind: Kind
    data: Tensor
    """uint8 [..., blocks of a row, bytes of a block], on the host."""

    @classmethod
    def at(cls, file: Tensor, start: int, number: int, shape: Sequence[int]) -> Self:
        weights, size = gguf.GGML_QUANT_SIZES[kind := Kind(number)]
        blocks = torch.Size([*shape[:-1], shape[-1] // weights, size])
        return cls(kind, file[start : start + blocks.numel()].view(blocks))

    def __getitem__(self, index: Any) -> Self:
        return replace(self, data=self.data[index])

    @property
    def block(self) -> int:
        return gguf.GGML_QUANT_SIZES[self.kind][0]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.data.shape[:-2], self.data.size(-2) * self.block

    def values(self) -> Tensor:
        """On the host. It is slow for the quantised types."""
        if self.kind in PLAIN:
            return self.data.flatten(-2).view(PLAIN[self.kind])
        return torch.from_numpy(gguf.dequantize(self.data.flatten(-2).numpy(), self.kind))


def joined(parts: Sequence[Tensor], dimension: int, alternate: bool = False) -> Tensor:
    """One after another, or element by element. `dimension` counts from the end."""
    return (
        torch.stack([*parts], dimension).flatten(dimension - 1, dimension)
        if alternate
        else torch.cat([*parts], dimension)
    )


def slices(parts: Sequence[Stored], device: torch.device, alternate: bool = False) -> Iterator[Tensor]:
    """The blocks of parts of one type, with their rows joined: some whole tiles of rows at a time, or some experts.

    Joining copies them out of the file's mapping, from which ROCm would be slow to read.
    """
    first, is_stack = parts[0], len(parts[0].shape) == 3
    data = [each.data for each in parts]
    if not is_stack and len(data) > 1:
        data = [joined(data, -3)]
    each = sum(part[0].numel() for part in data) // first.data.size(-1) * first.block
    unit = 1 if is_stack else TILE_ROWS
    count = max(1, WEIGHTS_AT_ONCE // (each * unit)) * unit
    for pieces in zip(*(part.split(count) for part in data), strict=True):
        yield joined(pieces, -3, alternate).to(device)


def whole_blocks(columns: Tensor, block: int) -> tuple[Tensor, Tensor | None]:
    """The blocks that hold these columns. Unless they hold just those in that order, also each of their inputs.

    An input is a place in `columns`, or is one past its end for a column that is not wanted.
    """
    blocks = torch.tensor(list(dict.fromkeys((columns // block).tolist())))
    held = (blocks[:, None] * block + torch.arange(block)).flatten()
    places = torch.full([int(held.max()) + 1], len(columns))
    places[columns] = torch.arange(len(columns))
    return blocks, None if torch.equal(held, columns) else places[held]
