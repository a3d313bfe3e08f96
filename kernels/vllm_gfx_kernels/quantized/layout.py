"""Repacks a matrix, with no loss, into the layout that the kernels read. README.md describes both sides of it."""

import math
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

import torch
from torch import Tensor
from torch.nn.functional import pad

TILE_ROWS, CHUNK, STEP = 16, 32, 128
MOST_ROWS, MOST_BYTES = 65535 * 64, 2**32
WEIGHTS_AT_ONCE = 2**25  # Repacking holds a few bytes for each of so many.


class Format(Enum):
    """How a weight follows from its code q, its scale s and its minor m. G is a row's number of groups."""

    INT4 = auto()
    """s (q - m). s is 16-bit [N, G], and m is uint8 [N, G] or else 8. GGUF's Q4_0 is this."""
    INT8 = auto()
    """s (q - 128). s is 16-bit [N, G]. GGUF's Q8_0 is this."""
    FP8 = auto()
    """s E4M3(q). s is float32 [N, G], or [N / rows of a block, G]."""
    MXFP4 = auto()
    """2^(s - 127) E2M1(q). s is uint8 [N, K / 32]."""
    NVFP4 = auto()
    """s E4M3(m) E2M1(q). s is float32 [N, 1], and m is uint8 [N, K / 16]."""
    Q4_1 = auto()
    """s[0] q + s[1]. s is float16 [N, K / 32, 2]."""
    Q5_0 = auto()
    """s (q - 16). s is float16 [N, K / 32]."""
    Q5_1 = auto()
    """As Q4_1, with codes of 5 bits."""
    Q4_K = auto()
    """s[0] m[0] q - s[1] m[1]. s is float16 [N, K / 256, 2], and m is uint8 [N, K / 32, 2]."""
    Q5_K = auto()
    """As Q4_K, with codes of 5 bits."""
    Q6_K = auto()
    """s m (q - 32). s is float16 [N, K / 256], and m is int8 [N, K / 16]."""
    IQ4_NL = auto()
    """s table[q]. s is float16 [N, K / 32]."""
    IQ4_XS = auto()
    """s m table[q]. s is float16 [N, K / 256], and m is int8 [N, K / 32]."""

    @property
    def bits(self) -> int:
        return {"INT8": 8, "FP8": 8, "Q5_0": 5, "Q5_1": 5, "Q5_K": 5, "Q6_K": 6}.get(self.name, 4)


class Decoder(IntEnum):
    """As formats.h lists them. A number is the span of weights that share a scale."""

    PLAIN = 0
    INT4_128 = auto()
    INT4_32 = auto()
    INT4_16 = auto()
    SYMMETRIC_INT4_32 = auto()
    INT8_128 = auto()
    INT8_32 = auto()
    FP8_128 = auto()
    FP8_32 = auto()
    MXFP4 = auto()
    NVFP4 = auto()
    Q4_1 = auto()
    Q5_0 = auto()
    Q4_K = auto()
    Q5_K = auto()
    Q6_K = auto()
    IQ4_NL = auto()
    IQ4_XS = auto()
    Q5_1 = auto()

    def rounds(self, is_asked: bool) -> bool:
        """Whether its activations are rounded to 8 bits. GGUF's own types always have them so."""
        never = self in (Decoder.PLAIN, Decoder.INT4_16, Decoder.FP8_128, Decoder.FP8_32)
        return self >= Decoder.Q4_1 or (is_asked and not never)

    def can_join(self, routed: "Decoder") -> bool:
        """Whether a shared expert in this format fits in the launch of those experts."""
        bytes_ = Decoder.INT8_32 if routed >= Decoder.Q4_1 else Decoder.INT8_128
        return self in (Decoder.PLAIN, routed) or (self == bytes_ and routed != Decoder.PLAIN)


SPANS = {Format.INT4: (128, 32, 16), Format.INT8: (128, 32), Format.FP8: (128, 32)}
"""The formats whose groups have any size. Each scale is repeated for the spans of its group."""
TWO_LEVELS = (Format.Q4_K, Format.Q5_K, Format.Q6_K, Format.IQ4_XS)


@dataclass(frozen=True)
class Matrix:
    """Repacked weights, or a stack of them."""

    weights: Tensor
    scales: Tensor | None
    minors: Tensor | None
    decoder: Decoder
    rows: int
    columns: int

    @staticmethod
    def plain(weights: Tensor) -> "Matrix":
        """16-bit weights, which are read as they are."""
        return Matrix(weights, None, None, Decoder.PLAIN, weights.size(-2), weights.size(-1))

    @property
    def tensors(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        return self.weights, self.scales, self.minors

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tensors if each is not None)

    def operands(self) -> tuple[Tensor, Tensor | None, Tensor | None, int]:
        return *self.tensors, int(self.decoder)

    def part(self, start: int, end: int) -> "Matrix":
        """Some rows of one matrix, from the start of a tile."""
        tiles = slice(start // TILE_ROWS, -(-end // TILE_ROWS))
        scales, minors = (None if each is None else each[tiles] for each in self.tensors[1:])
        rows = min(end, self.rows) - start
        return replace(self, weights=self.weights[tiles], scales=scales, minors=minors, rows=rows)


def span_of(format: Format, columns: int, group: int) -> int | None:
    return next((span for span in SPANS[format] if group >= columns or group % span == 0), None)


def can_pack(format: Format, rows: int, columns: int, group: int) -> bool:
    fits = 0 < rows <= MOST_ROWS and 0 < rows * columns * format.bits // 8 < MOST_BYTES // 2
    return fits and columns % 8 == 0 and (format not in SPANS or span_of(format, columns, group) is not None)


def padded(values: Tensor, rows: int, columns: int) -> Tensor:
    """With zeros, until the last two dimensions are multiples of these."""
    missing = 0, -values.size(-1) % columns, 0, -values.size(-2) % rows
    return pad(values, missing) if any(missing) else values


def in_tiles(values: Tensor, width: int, rows: int = TILE_ROWS) -> Tensor:
    """From [..., N, records * width] to [..., tiles, records, rows, width]."""
    records = padded(values, rows, width).unflatten(-1, (-1, width))
    tiles: Tensor = records.unflatten(-3, (-1, rows)).transpose(-2, -3).contiguous()
    return tiles


def merged(fields: Tensor, bits: int, dimension: int) -> Tensor:
    """Bytes of the fields along a dimension, with the first in the lowest bits."""
    first, *others = fields.unbind(dimension)
    for place, field in enumerate(others, 1):
        first = first | field << place * bits
    return first


def nibbles(pairs: Tensor) -> Tensor:
    """One code a byte, from two a byte with the first in the low half."""
    return torch.stack([pairs & 15, pairs >> 4], dim=-1).flatten(-2)


def laid_out(codes: Tensor, bits: int, is_signed: bool) -> Tensor:
    """[..., tiles, chunks, bytes]. A chunk has 16 bytes of each row, and then the rest of each row's bits."""
    if is_signed:
        codes = codes ^ 1 << bits - 1  # Two's complement.
    # Each eight becomes two words of four codes: (0, 4, 1, 5) and (2, 6, 3, 7).
    eights = in_tiles(codes, CHUNK).unflatten(-1, (4, 2, 2, 2))
    words = eights.movedim(-3, -1).flatten(-2)
    if bits == 8:
        planes = words.flatten(-3).chunk(2, dim=-1)
    elif bits == 4:
        planes = (merged(words, 4, -2).flatten(-2),)
    else:
        extra = bits - 4
        low = (words & (1 << extra) - 1).flatten(-3, -2).unflatten(-2, (extra, -1))
        planes = merged(words >> extra, 4, -2).flatten(-2), merged(low, extra, -2).flatten(-2)
    return torch.cat([plane.flatten(-2) for plane in planes], dim=-1)


def weights_of(codes: Tensor, bits: int, is_signed: bool, is_paired: bool) -> Tensor:
    """A slice at a time, so that little more than the result is held."""
    *stack, rows, columns = codes.shape
    columns <<= is_paired
    tiles, chunks = -(-rows // TILE_ROWS), -(-columns // CHUNK)
    out = codes.new_empty(*stack, tiles, chunks, TILE_ROWS * CHUNK * bits // 8)
    count = max(1, WEIGHTS_AT_ONCE // (columns * (rows if stack else TILE_ROWS)))
    for part, given in zip(out.split(count), codes.split(count if stack else count * TILE_ROWS), strict=True):
        part.copy_(laid_out(nibbles(given) if is_paired else given, bits, is_signed))
    return out.view(torch.int32)  # So that code which takes FP8 weights for what they were fails.


def by_span(values: Tensor, columns: int, group: int, span: int) -> Tensor:
    """A value for each span, from one for each group. That of a whole row stays one."""
    if group >= columns:
        return values
    return values.repeat_interleave(group // span, dim=-1)[..., : -(-columns // span)]


def grouped(
    format: Format, scales: Tensor, zeros: Tensor | None, rows: int, columns: int, group: tuple[int, int]
) -> tuple[Tensor, Tensor | None, Decoder]:
    group_rows, group_columns = group
    span = span_of(format, columns, group_columns)
    if span is None:
        raise ValueError(f"{format.name} weights in groups of {group_columns} are not supported.")
    # A tile whose rows are in one block has one scale.
    in_tile = 1 if group_rows % TILE_ROWS == 0 or group_rows >= rows else TILE_ROWS
    if group_rows > 1:
        firsts = torch.arange(0, rows, TILE_ROWS // in_tile, device=scales.device)
        scales = scales.index_select(-2, firsts // group_rows)
    width, name = STEP // span, f"{format.name}_{span}"
    scales = in_tiles(by_span(scales, columns, group_columns, span), width, in_tile)
    if format != Format.INT4:
        return scales, None, Decoder[name]
    if zeros is None and span == CHUNK:
        return scales, None, Decoder.SYMMETRIC_INT4_32
    if zeros is None:  # One record serves a whole row.
        minors = scales.new_full((*scales.shape[:-3], 1, TILE_ROWS, width), 8, dtype=torch.uint8)
    else:
        minors = in_tiles(by_span(zeros, columns, group_columns, span), width)
    return scales, minors if width == 1 else merged(minors.unflatten(-1, (-1, 2)), 4, -1), Decoder[name]


def pack(
    format: Format,
    codes: Tensor,
    scales: Tensor,
    minors: Tensor | None = None,
    *,
    is_paired: bool = False,
    group: tuple[int, int] | None = None,
) -> Matrix:
    """`codes` are uint8 [N, K], or [experts, N, K]. With `is_paired` a byte holds two, the first in its low half.

    `group` is the rows and the columns that share a scale, where the shape of the scales does not tell.
    """
    *stack, rows, columns = codes.shape
    columns <<= is_paired
    if format in SPANS:
        group = group or (rows // scales.size(-2), columns // scales.size(-1))
        scales, minors, decoder = grouped(format, scales, minors, rows, columns, group)
    else:
        decoder, after_rows = Decoder[format.name], len(stack) + 1

        def records(values: Tensor, covered: int) -> Tensor:
            values = values.flatten(after_rows)
            return in_tiles(values, math.ceil(values.size(-1) * covered / columns))

        scales = records(scales, columns if format == Format.NVFP4 else STEP << (format in TWO_LEVELS))
        minors = None if minors is None else records(minors, STEP).view(torch.uint8)
    is_signed = decoder == Decoder.SYMMETRIC_INT4_32 or (format.bits > 4 and format != Format.FP8)
    return Matrix(
        weights_of(codes, format.bits, is_signed, is_paired), scales, minors, decoder, rows, columns
    )
