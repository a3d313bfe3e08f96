"""Rounds a 16-bit matrix to the 8-bit integers that our kernels read."""

import torch
from torch import Tensor

from vllm_gfx_kernels.quantized import layout

GROUPS = (128, 64, 32)
# Adding it keeps a tiny scale from being rounded down, or to zero.
LEAST_SCALES = {torch.float16: 2**-24, torch.bfloat16: 2**-126}
ROWS_AT_ONCE = 4096  # A whole lm_head in float32 would take several GB.


def group_of(weight: Tensor) -> int | None:
    """None for a shape that the kernels do not take."""
    rows, columns = weight.shape
    group = next((size for size in GROUPS if columns % size == 0), None)
    return group if group and layout.can_pack(layout.Format.INT8, rows, columns, group) else None


def to_int8(weight: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """The codes and the scales of Format.INT8."""
    rows, columns = weight.shape
    codes, scales = (
        weight.new_empty(rows, columns, dtype=torch.uint8),
        weight.new_empty(rows, columns // group),
    )
    for start in range(0, rows, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        groups = weight[part].float().unflatten(1, (-1, group))
        scales[part] = groups.abs().amax(-1) / 127 + LEAST_SCALES[weight.dtype]
        codes[part] = (groups / scales[part, :, None]).round().clamp(-128, 127).add(128).flatten(1)
    return codes, scales
