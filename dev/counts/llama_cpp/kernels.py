"""Launches llama.cpp's kernels as its host code would. The result is checked, so a wrong launch cannot pass."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dev import interpreter
from dev.counts.llama_cpp import binary, formats
from dev.interpreter.arguments import Argument
from dev.interpreter.dispatch import LDS_BYTES
from dev.interpreter.lockstep import Array
from dev.setup.workspace import Failure
from vllm_gfx_hardware import targets

NO_FUSION = bytes(80)
TILE_ROWS, TILE_TOKENS, TILE_BLOCK = 128, 64, 128  # Of mul_mat_q.
LARGEST_TILE = {"gfx906": 64, "gfx1030": 64, "gfx1100": 128}
"""The tokens of a tile that it takes for a long prompt."""
HEAD = 128
# The errors allowed, as a share of the largest value. That of a sum in fp16 grows with the root of its length.
EXACT, IN_HALVES = 1e-6, 2**-10


@dataclass(frozen=True)
class Run:
    """One workgroup or a few: what they ran, and the bytes of weights, or of K and V, that they needed."""

    counts: interpreter.Counts
    needed: int
    multiply_adds: int


def divisor(value: int) -> bytes:
    """The multiplier and the shift that divide by a number, and the number."""
    shift = (value - 1).bit_length()
    return struct.pack("3I", (((1 << shift) - value << 32) // value + 1) % 2**32, shift, value)


ONE_MATRIX = (divisor(1), 0, 0, 0)
"""How one matrix and its strides are given, along an axis of a batch."""


def launch(
    part: str,
    target: str,
    arguments: Sequence[Argument | int],
    *,
    grid: int | Sequence[int] = 1,
    width: int | None = None,
    lds: int = 0,
) -> interpreter.Counts:
    """With as many threads as the kernel is built for, in rows of `width`, or of a wave. mul_mat_vec_f has one."""
    program, name = binary.find(part, target)
    kernel, width = program.kernel(name), width or program.chip.lanes
    if len(arguments) != len(kernel.parameters):
        raise Failure(f"llama.cpp {binary.version()} has changed the parameters of {name}")
    sized = [
        value.to_bytes(parameter.size, "little") if isinstance(value, int) else value
        for value, parameter in zip(arguments, kernel.parameters, strict=True)
    ]
    block = (width, 1 if "vec_f" in part else kernel.max_threads // width)
    return interpreter.launch(program, name, grid=grid, block=block, arguments=sized, dynamic_lds=lds)


def check(name: str, found: Array, expected: Array, allowed: float) -> None:
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error <= allowed:
        raise Failure(f"llama.cpp's {name} is wrong by {error:.1e} of its largest value")


def mul_mat_vec_q(target: str, kind: formats.Format, w: Array, x: Array, out: Array) -> interpreter.Counts:
    """It takes up to eight tokens."""
    (tokens, rows), columns = out.shape, w.shape[1] * kind.block
    # With waves of 64, a workgroup takes two rows of several tokens, or of one where a row is under a step.
    is_wide = targets.table()[target].wave == 64
    is_short = is_wide and tokens == 1 and columns < 2048
    sizes = (columns, divisor(1), columns // kind.block, columns // 32, rows)
    return launch(
        f"13mul_mat_vec_qIL9ggml_type{kind.number}ELi{tokens}ELb0ELb{is_short:d}ELb0E",
        target,
        [w, x, None, NO_FUSION, out, *sizes, *ONE_MATRIX, *ONE_MATRIX, 0],
        grid=rows // 2 if is_short or (is_wide and tokens > 1) else rows,
    )


def few_tokens(target: str, format: str, columns: int, tokens: int) -> Run:
    w, x = formats.weights(format, 2, columns), formats.activations(tokens, columns, 32)
    out = np.full((tokens, len(w.values)), np.nan, np.float32)
    counts = mul_mat_vec_q(target, formats.FORMATS[format], w.stored, x.stored, out)
    check("mul_mat_vec_q", out, x.values @ w.values.T, EXACT)
    return Run(counts, w.stored.nbytes, tokens * w.values.size)


def few_tokens_in_fp16(target: str, columns: int, tokens: int) -> Run:
    """mul_mat_vec_f, with sums in fp32 as ours are."""
    random, threads = np.random.default_rng(0), 128 if targets.table()[target].wave == 64 else 256
    w = random.integers(-8, 8, (1, columns)).astype(np.float16)
    x = random.integers(-8, 8, (tokens, columns)).astype(np.float32)
    out = np.full((tokens, 1), np.nan, np.float32)
    sizes = (columns // 2, divisor(1), columns, columns // 2, 1)
    counts = launch(
        f"13mul_mat_vec_fI6__halffLi{tokens}ELi{threads}ELb0ELb0E",
        target,
        [w, x, None, NO_FUSION, out, *sizes, *ONE_MATRIX, *ONE_MATRIX, 0],
        width=threads,
        lds=256,
    )
    check("mul_mat_vec_f", out, x @ w.T, EXACT)
    return Run(counts, w.nbytes, tokens * columns)


def mul_mat_q(
    target: str, kind: formats.Format, w: Array, x: Array, out: Array, grid: Sequence[int], lds: int
) -> interpreter.Counts:
    """The grid is of tiles of rows and of tokens. `x` has an axis for the blocks and then one for the tokens."""
    (tokens, rows), blocks, batch = out.shape, w.shape[1], (divisor(1), *ONE_MATRIX)
    sizes = (divisor(blocks), rows, tokens, blocks, tokens, rows)
    return launch(
        f"9mul_mat_qIL9ggml_type{kind.number}ELi{tokens // grid[1]}ELb0E",
        target,
        [w, x, None, None, out, None, None, *sizes, *batch, *batch, divisor(grid[1])],
        grid=grid,
        lds=lds,
    )


def prefill(target: str, format: str, columns: int, tokens: int = TILE_TOKENS) -> Run:
    """One tile."""
    w = formats.weights(format, TILE_ROWS, columns)
    x = formats.activations(tokens, columns, TILE_BLOCK, formats.FORMATS[format].has_sums)
    out = np.full((tokens, TILE_ROWS), np.nan, np.float32)
    by_block = np.pad(x.stored.swapaxes(0, 1), ((0, 1), (0, 0), (0, 0))).copy()  # It reads past the last.
    counts = mul_mat_q(target, formats.FORMATS[format], w.stored, by_block, out, (1, 1), LDS_BYTES)
    rows = counts.memory.written // out[:, 0].nbytes  # Some chips' tiles have half as many.
    check("mul_mat_q", out[:, :rows], x.values @ w.values[:rows].T, EXACT)
    return Run(counts, w.stored[:rows].nbytes, tokens * rows * columns)


def flash_attn_tile(target: str, q: Array, k: Array, v: Array, mask: Array, out: Array) -> interpreter.Counts:
    """In fp16. The axes are tokens, heads and then a head's values, and `out` has one for the keys' splits."""
    (queries, heads, splits, _), (keys, kv_heads, _) = out.shape, k.shape
    group = heads // kv_heads
    tile, totals = min(queries, 64 // group), np.zeros((*out.shape[:3], 2), np.float32)
    arguments: list[Argument | int] = [q, k, v, mask, None, None, out, totals]
    arguments += [*map(np.float32, (HEAD**-0.5, 0, 1, 1)), heads, np.float32(0)]  # No ALiBi and no soft cap.
    arguments += [HEAD, divisor(queries), heads, 1, *q.strides[:2], q.nbytes]
    arguments += [HEAD, keys, kv_heads, 1, *(*k.strides[:2], k.nbytes) * 2]
    arguments += [queries, 1, 1, mask.strides[0], 0, 0]
    name = f"15flash_attn_tileILi128ELi128ELi{tile}ELi{group}ELb0E"
    return launch(name, target, arguments, grid=(queries // tile, splits, kv_heads), width=32)


def attention(target: str, group: int, queries: int, keys: int) -> Run:
    """For `group` heads that share a KV head. The keys are not split."""
    random = np.random.default_rng(0)
    q = random.normal(size=(queries, group, HEAD)).astype(np.float32)
    k, v = random.normal(size=(2, keys, HEAD)).astype(np.float16)
    mask = np.triu(np.full((queries, keys), -np.inf, np.float16), keys - queries + 1)
    out = np.full_like(q, np.nan)
    counts = flash_attn_tile(target, q, k[:, None], v[:, None], mask, out[:, :, None])
    weights = np.exp(q @ k.T.astype(float) * HEAD**-0.5 + mask[:, None])
    check("flash_attn_tile", out, weights @ v / weights.sum(-1, keepdims=True), IN_HALVES * keys**0.5)
    return Run(counts, k.nbytes + v.nbytes, 2 * q.size * keys)
