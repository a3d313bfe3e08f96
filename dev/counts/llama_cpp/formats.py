"""Synthetic matrices in ggml's formats, with the numbers that they stand for. Every product of them is exact."""

from dataclasses import dataclass

import numpy as np

from dev.interpreter.lockstep import Array


@dataclass(frozen=True)
class Matrix:
    stored: Array
    """Bytes, with an axis for the rows and one for a row's blocks."""
    values: Array


@dataclass(frozen=True)
class Format:
    number: int
    """Its ggml_type."""
    block: int
    """How many weights share a header."""
    bytes: int
    has_sums: bool = True
    """Whether a prefill's activations come with their sums."""


FORMATS = {
    "Q4_0": Format(2, 32, 18),
    "Q4_K": Format(12, 256, 144),
    "Q6_K": Format(14, 256, 210, has_sums=False),
    "Q8_0": Format(8, 32, 34, has_sums=False),
}


def halves(*numbers: Array) -> Array:
    return np.stack(numbers, -1).astype(np.float16).view(np.uint8)


def weights(format: str, rows: int, columns: int) -> Matrix:
    random, blocks = np.random.default_rng(0), (rows, columns // FORMATS[format].block)
    scale = 2.0 ** random.integers(-9, -6, blocks)
    if format == "Q4_0":
        q = random.integers(0, 16, (*blocks, 32), np.uint8)
        parts, values = [halves(scale), q[..., :16] | q[..., 16:] << 4], (q - 8.0) * scale[..., None]
    elif format == "Q8_0":
        q = random.integers(0, 16, (*blocks, 32), np.uint8)
        parts, values = [halves(scale), q - np.uint8(8)], (q - 8.0) * scale[..., None]
    elif format == "Q6_K":  # Two halves, each of four runs of 32 weights. Every 16 have a scale.
        q, scales = (
            random.integers(0, 64, (*blocks, 2, 4, 32), np.uint8),
            random.integers(0, 16, (*blocks, 16), np.uint8),
        )
        low, high = q[..., :2, :] & 15 | q[..., 2:, :] << 4, sum(q[..., n, :] >> 4 << 2 * n for n in range(4))
        parts = [*(np.reshape(each, (*blocks, -1)) for each in (low, high)), scales, halves(scale)]
        values = (q.reshape(*blocks, 16, 16) - 32.0) * (scales * scale[..., None])[..., None]
    else:  # Eight runs of 32 weights, each with a scale and a minimum of six bits.
        q = random.integers(0, 16, (*blocks, 8, 32), np.uint8)
        scales, least = random.integers(0, 64, (2, *blocks, 8), np.uint8)
        parts = [
            halves(scale, 4 * scale),
            *(each[..., :4] | each[..., 4:] >> 4 << 6 for each in (scales, least)),
            scales[..., 4:] & 15 | least[..., 4:] << 4,
            (q[..., 0::2, :] | q[..., 1::2, :] << 4).reshape(*blocks, -1),
        ]
        values = (q * scales[..., None].astype(float) - 4.0 * least[..., None]) * scale[..., None, None]
    return Matrix(np.concatenate(parts, -1), values.reshape(rows, columns))


def activations(tokens: int, columns: int, block: int, has_sums: bool = True) -> Matrix:
    """Q8_1: a block has a scale and a sum for each 32 of its numbers, and then the numbers."""
    q = np.random.default_rng(1).integers(-31, 32, (tokens, columns // block, block // 32, 32), np.int8)
    scales = np.full(q.shape[:-1], 1 / 16, np.float32)
    headers = halves(scales, q.sum(-1) / 16) if has_sums else scales.view(np.uint8)
    parts = [each.reshape(*q.shape[:2], -1) for each in (headers, q.view(np.uint8))]
    return Matrix(np.concatenate(parts, -1), q.reshape(tokens, columns) / 16)
