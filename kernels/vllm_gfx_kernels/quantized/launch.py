"""The operators of quantized.hip, and a linear layer made of them. Nothing here reads a tensor's values."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from vllm_gfx_kernels import extension
from vllm_gfx_kernels.extension import operators
from vllm_gfx_kernels.quantized import geometry
from vllm_gfx_kernels.quantized.geometry import RECORD_TOKENS
from vllm_gfx_kernels.quantized.layout import STEP, TILE_ROWS, Decoder, Matrix

MOST_EXPANDED_BYTES = 128 * 2**20
MATRIX = "Tensor weights, Tensor? scales, Tensor? minors, int decoder"
operators.define(
    f"quantized_few(Tensor(a!) out, Tensor x, {MATRIX}, bool rounds, int teams, Tensor? bias, Tensor? choices, "
    "Tensor? factors, Tensor? expert_map, int activation, Tensor(b!)? shared_out, Tensor? shared_x, "
    "Tensor? shared_weights, Tensor? shared_scales, Tensor? shared_minors, int shared_decoder, "
    "Tensor(c!)? gates, Tensor? gate_weights) -> ()"
)
operators.define(
    "quantized_prepare(Tensor(a!) records, Tensor x, int decoder, bool rounds, int count, Tensor? slots, "
    "Tensor? used) -> ()"
)
operators.define(
    f"quantized_many(Tensor(a!) out, Tensor records, int columns, {MATRIX}, bool rounds, int tile, int splits, "
    "int blocks, Tensor? bias, Tensor? factors, int activation, Tensor? slots, Tensor? tile_experts, "
    "Tensor? used) -> ()"
)
operators.define(f"quantized_expand(Tensor(a!) out, {MATRIX}, int rows, Tensor? chosen) -> ()")
# These two choose among the others, so that one compiled graph can choose anew for each batch.
operators.define(f"quantized_linear(Tensor x, {MATRIX}, int rows, Tensor? bias, bool rounds) -> Tensor")
operators.define(
    f"quantized_rows(Tensor? chosen, {MATRIX}, int rows, int columns, ScalarType dtype) -> Tensor"
)


class Activation(IntEnum):
    NONE = 0
    SILU = 1
    GELU = 2
    """By tanh."""
    SWIGLU_OAI = 3


@dataclass(frozen=True)
class Product:
    """One matrix or a stack, with what follows it. An activation halves the rows."""

    matrix: Matrix
    bias: Tensor | None = None
    rounds: bool = False
    activation: Activation = Activation.NONE

    def empty(self, x: Tensor, count: int) -> Tensor:
        return x.new_empty(count, self.matrix.rows >> bool(self.activation))

    def operands(self) -> tuple[object, ...]:
        return *self.matrix.operands(), self.matrix.decoder.rounds(self.rounds)

    def shape(self) -> tuple[str, int, int]:
        return self.matrix.decoder.name, self.matrix.rows, self.matrix.columns


@dataclass(frozen=True)
class Choices:
    """Each token's experts, as int32 [tokens, top_k]."""

    experts: Tensor
    expert_map: Tensor | None = None


@dataclass(frozen=True)
class Listed:
    """Choices in tiles of one expert each, as vLLM's moe_align_block_size lists them."""

    count: int
    tile: int
    slots: Tensor
    tile_experts: Tensor
    used: Tensor


@dataclass(frozen=True)
class Beside:
    """A shared expert's part of a launch. It fills `gates` where it has `gate_weights`, and else multiplies by them."""

    out: Tensor
    x: Tensor
    matrix: Matrix
    gates: Tensor
    gate_weights: Tensor | None = None


NOTHING_BESIDE = None, None, None, None, None, 0, None, None


def few(
    x: Tensor,
    product: Product,
    choices: Choices | None = None,
    factors: Tensor | None = None,
    *,
    sums: bool = False,
    beside: Beside | None = None,
) -> Tensor:
    """A row for each token or each choice, or with `sums` the sum of each token's choices. x has a row for either."""
    tokens, top_k = choices.experts.shape if choices else (len(x), 0)
    per_token, terms = (1, top_k) if sums else (top_k, 1)
    out = product.empty(x, tokens * per_token or tokens)
    has_4_bits = product.matrix.scales is not None and product.matrix.weights.size(-1) == 4 * TILE_ROWS
    at_once = geometry.TEAM_ROWS // extension.gpu.wave if has_4_bits else 1
    teams = geometry.few_teams(max(tokens, 1), *product.shape(), per_token, terms, at_once)
    experts, expert_map = (choices.experts.view(-1), choices.expert_map) if choices else (None, None)
    shared = beside and (beside.out, beside.x, *beside.matrix.operands(), beside.gates, beside.gate_weights)
    torch.ops.vllm_gfx.quantized_few(
        *(out, x, *product.operands(), teams, product.bias, experts, factors, expert_map),
        *(int(product.activation), *(shared or NOTHING_BESIDE)),
    )
    return out


def many(x: Tensor, product: Product, listed: Listed | None = None, factors: Tensor | None = None) -> Tensor:
    """A row for each token or each choice."""
    count, tile = (listed.count, listed.tile) if listed else (len(x), tile_tokens(len(x)))
    slots, tile_experts, used = (listed.slots, listed.tile_experts, listed.used) if listed else (None,) * 3
    length, columns = count if slots is None else len(slots), x.size(1)
    *matrix, decoder, rounds = product.operands()
    words = RECORD_TOKENS * (STEP // (4 if rounds else 2) + 8)
    records = x.new_empty(-(-length // RECORD_TOKENS), -(-columns // STEP), words, dtype=torch.float32)
    torch.ops.vllm_gfx.quantized_prepare(records, x, decoder, rounds, count, slots, used)
    out, teams = product.empty(x, count), geometry.many_teams(max(length, 1), *product.shape(), tile)
    torch.ops.vllm_gfx.quantized_many(
        *(out, records, columns, *matrix, decoder, rounds, tile, *teams, product.bias, factors),
        *(int(product.activation), slots, tile_experts, used),
    )
    return out


def tile_tokens(tokens: int) -> int:
    return geometry.tile_tokens(tokens, extension.gpu.matrix)


def expert_tile(choices: int, experts: int) -> int:
    """Some experts get far more than their share. The largest tile leaves LDS for fewer waves, so it must be full."""
    return tile_tokens(min(2 * choices // experts, max(2 * RECORD_TOKENS, choices // experts // 4)))


def expanded(x: Tensor, product: Product) -> Tensor:
    """For rocBLAS, a part of the matrix at a time."""
    matrix, out = product.matrix, product.empty(x, len(x))
    step = max(1, MOST_EXPANDED_BYTES // (matrix.columns * x.element_size() * 128)) * 128
    for start in range(0, matrix.rows, step):
        torch.mm(x, expand(matrix.part(start, start + step), x.dtype).T, out=out[:, start : start + step])
    return out if product.bias is None else out.add_(product.bias)


def linear(x: Tensor, matrix: Matrix, bias: Tensor | None = None, rounds: bool = False) -> Tensor:
    """x @ matrix.T + bias. `rounds` asks for activations in 8 bits."""
    out: Tensor = torch.ops.vllm_gfx.quantized_linear(
        x.reshape(-1, matrix.columns), *matrix.operands(), matrix.rows, bias, rounds
    )
    return out.reshape(*x.shape[:-1], matrix.rows)


def expand(matrix: Matrix, dtype: torch.dtype, rows: Tensor | None = None) -> Tensor:
    """The matrix in 16 bits, or its rows of these numbers."""
    chosen = None if rows is None else rows.reshape(-1).long()
    out: Tensor = torch.ops.vllm_gfx.quantized_rows(
        chosen, *matrix.operands(), matrix.rows, matrix.columns, dtype
    )
    return out if rows is None else out.reshape(*rows.shape, matrix.columns)


def choose_linear(
    x: Tensor,
    weights: Tensor,
    scales: Tensor | None,
    minors: Tensor | None,
    decoder: int,
    rows: int,
    bias: Tensor | None,
    rounds: bool,
) -> Tensor:
    matrix = Matrix(weights, scales, minors, Decoder(decoder), rows, x.size(1))
    product = Product(matrix, None if bias is None else bias.to(x.dtype), rounds)
    activations = "int8" if matrix.decoder.rounds(rounds) else str(x.dtype).removeprefix("torch.")
    name = geometry.kernel(len(x), *product.shape(), activations, extension.gpu.matrix, extension.gpu.wave)
    return (few if name == "few" else many if name == "many" else expanded)(x.contiguous(), product)


def empty_linear(
    x: Tensor, weights: Tensor, _s: object, _m: object, _d: int, rows: int, *_: object
) -> Tensor:
    return x.new_empty(x.size(0), rows)


def empty_rows(
    chosen: Tensor | None,
    weights: Tensor,
    _s: object,
    _m: object,
    _d: int,
    rows: int,
    columns: int,
    dtype: torch.dtype,
) -> Tensor:
    return weights.new_empty(rows if chosen is None else chosen.size(0), columns, dtype=dtype)


def fill_rows(chosen: Tensor | None, *given: Any) -> Tensor:
    out = empty_rows(chosen, *given)
    torch.ops.vllm_gfx.quantized_expand(out, *given[:-2], None if chosen is None else chosen.contiguous())
    return out


operators.impl("quantized_linear", choose_linear, "CompositeExplicitAutograd")
operators.impl("quantized_rows", fill_rows, "CompositeExplicitAutograd")
torch.library.register_fake("vllm_gfx::quantized_linear", empty_linear, lib=operators)
torch.library.register_fake("vllm_gfx::quantized_rows", empty_rows, lib=operators)
