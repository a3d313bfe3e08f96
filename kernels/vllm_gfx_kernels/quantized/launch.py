"""The operators of quantized.hip, and the choice among them. Nothing here reads a tensor's values."""

from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from vllm_gfx_kernels.extension import operators

CHUNK = 32
TILE_TOKENS, ROWS_OF_A_TILED_WAVE = 16, 64
MOST_ROWS, MOST_BYTES = 65535 * 16, 2**32
# A tile costs as many instructions as three passes of four tokens, and should busy half of an MI50's SIMDs.
MOST_UNTILED_TOKENS, FEWEST_TILED_WAVES = 12, 120
# Expanding moves nine times the bytes of a 4-bit matrix. A matrix unit repays that soon, and a dot late.
MOST_PACKED_TOKENS = {True: 32, False: 256}
MOST_EXPANDED_BYTES = 128 * 2**20

MATRIX = "Tensor weights, Tensor scales, Tensor? zeros, int format, int group_rows, int group_columns"
PRODUCT = f"Tensor x, Tensor? x_scales, {MATRIX}, Tensor? bias"
ROUTED = f"{PRODUCT}, Tensor choices, Tensor? factors"
operators.define("to_float16(Tensor x) -> (Tensor, Tensor)")
operators.define("to_bytes(Tensor x) -> (Tensor, Tensor)")
operators.define(f"dequantize({MATRIX}, bool bfloat16) -> Tensor")
operators.define(f"quantized_gemm({PRODUCT}, bool tiled) -> Tensor")
operators.define(f"quantized_moe_gemm({ROUTED}, Tensor? expert_map) -> Tensor")
SHARED = "Tensor? shared_weights, Tensor? shared_scales"
operators.define(
    f"quantized_moe_up({PRODUCT}, Tensor choices, Tensor? expert_map, int activation, {SHARED}, "
    "Tensor? gate_weights) -> (Tensor, Tensor?, Tensor?)"
)
operators.define(
    f"quantized_moe_down({PRODUCT}, Tensor choices, Tensor factors, Tensor? expert_map, bool bfloat16, "
    f"{SHARED}, Tensor? shared_x, Tensor? gates) -> (Tensor, Tensor?)"
)
GROUPED = f"{ROUTED}, Tensor slots, Tensor tile_experts, Tensor used"
operators.define(f"quantized_grouped_gemm({GROUPED}) -> Tensor")
operators.define(f"quantized_grouped_byte_gemm({GROUPED}) -> Tensor")
operators.define(f"quantized_linear(Tensor x, {MATRIX}, Tensor? bias, bool has_matrix_unit) -> Tensor")


class Format(IntEnum):
    INT4 = 0
    INT8 = 1
    FP8 = 2
    MXFP4 = 3

    @property
    def bits(self) -> int:
        return 4 if self in (Format.INT4, Format.MXFP4) else 8


def can_expand(rows: int, columns: int, group_columns: int) -> bool:
    fits = 0 < rows <= MOST_ROWS and 0 < rows * columns < MOST_BYTES
    return fits and rows % 4 == 0 and columns % 8 == 0 and group_columns % 8 == 0


def can_multiply(rows: int, columns: int, group_columns: int) -> bool:
    regular = group_columns >= columns or group_columns.bit_count() == 1
    whole_chunks = columns % CHUNK == 0 and group_columns % CHUNK == 0
    return can_expand(rows, columns, group_columns) and whole_chunks and regular


@dataclass(frozen=True)
class Matrix:
    """Packed weights, or a stack of them. A scale serves a group of so many rows by so many columns."""

    weights: Tensor
    scales: Tensor
    zeros: Tensor | None
    format: Format
    group_rows: int
    group_columns: int

    @property
    def rows(self) -> int:
        return self.weights.size(-2)

    @property
    def columns(self) -> int:
        return self.weights.size(-1) * 8 // self.format.bits

    @property
    def can_multiply(self) -> bool:
        dense = all(each is None or each.is_contiguous() for each in (self.weights, self.scales, self.zeros))
        return dense and can_multiply(self.rows, self.columns, self.group_columns)

    def operands(self) -> tuple[Tensor, Tensor, Tensor | None, int, int, int]:
        return self.weights, self.scales, self.zeros, int(self.format), self.group_rows, self.group_columns

    def part(self, start: int, end: int) -> "Matrix":
        """Some rows, from the start of a group."""
        scales = self.scales[start // self.group_rows : -(-end // self.group_rows)]
        zeros = None if self.zeros is None else self.zeros[start // 2 : end // 2]
        return replace(self, weights=self.weights[start:end], scales=scales, zeros=zeros)


def in_float16(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Activations as the products take them: bfloat16 comes with a scale for each row."""
    x = x.contiguous()
    return (x, None) if x.dtype == torch.float16 else torch.ops.vllm_gfx.to_float16(x)


def in_bytes(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """Activations rounded to 8-bit integers, with a scale for each chunk."""
    rounded: tuple[Tensor, Tensor] = torch.ops.vllm_gfx.to_bytes(x.contiguous())
    return rounded


def expanded_product(x: Tensor, matrix: Matrix, bias: Tensor | None) -> Tensor:
    out = x.new_empty(len(x), matrix.rows)
    step = max(1, MOST_EXPANDED_BYTES // (matrix.columns * x.element_size() * 128)) * 128
    for start in range(0, matrix.rows, step):
        part = matrix.part(start, start + step)
        expanded = torch.ops.vllm_gfx.dequantize(*part.operands(), x.dtype == torch.bfloat16)
        torch.mm(x, expanded.T, out=out[:, start : start + step])
        del expanded
    return out if bias is None else out.add_(bias)


def linear(
    x: Tensor,
    weights: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    kind: int,
    group_rows: int,
    group_columns: int,
    bias: Tensor | None,
    has_matrix_unit: bool,
) -> Tensor:
    """It is an operator, so that one compiled graph can choose anew for each batch."""
    matrix, tokens = Matrix(weights, scales, zeros, Format(kind), group_rows, group_columns), len(x)
    blas_is_slower = x.dtype == torch.bfloat16 and not has_matrix_unit
    if not (matrix.can_multiply and (blas_is_slower or tokens <= MOST_PACKED_TOKENS[has_matrix_unit])):
        return expanded_product(x, matrix, bias)
    waves = -(-tokens // TILE_TOKENS) * -(-matrix.rows // ROWS_OF_A_TILED_WAVE)
    tiled = tokens > MOST_UNTILED_TOKENS and waves >= FEWEST_TILED_WAVES
    out: Tensor = torch.ops.vllm_gfx.quantized_gemm(*in_float16(x), *matrix.operands(), bias, tiled)
    return out


operators.impl("quantized_linear", linear, "CompositeExplicitAutograd")


def shape_of_linear(x: Tensor, weights: Tensor, *_: object) -> Tensor:
    return x.new_empty(x.size(0), weights.size(0))


torch.library.register_fake("vllm_gfx::quantized_linear", shape_of_linear, lib=operators)
