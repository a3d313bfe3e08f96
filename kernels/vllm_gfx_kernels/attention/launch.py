"""The operators of attention.hip, and the shape of a launch. Nothing is read back, so a graph can hold it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vllm_gfx_hardware import tuning
from vllm_gfx_kernels.extension import operators

# By head size: the rows that a team of 64 threads can have where a step has few.
FEW_ROWS = {64: (8,), 128: (6, 8), 256: (6, 8), 512: (4,)}
MANY_ROWS = 16
TEAMS = 4  # The most of few rows in a workgroup, and the fewest of many.
LATENT = 576, 512  # The sizes of MLA's keys and values.
MOST_SEGMENTS = 256

SHARED = (
    "Tensor(a!) out, Tensor(b!)? log_totals, Tensor(c!){0} parts, Tensor(d!){0} logs, "
    "Tensor starts, Tensor lengths"
)
operators.define(
    f"attention({SHARED.format('?')}, Tensor query, Tensor cache, Tensor tables, Tensor? sinks, "
    "Tensor? images, Tensor? key_scale, Tensor? value_scale, float scale, float soft_cap, int window, "
    "bool is_causal, bool window_cuts_images, int most_queries, int team_rows, int teams) -> ()"
)
operators.define(f"attention_merge({SHARED.format('')}, int most_queries) -> ()")


@dataclass(frozen=True)
class Step:
    query: Tensor
    cache: Tensor
    """[blocks, KV heads, block size, slot]. A slot has a key and then a value, but MLA's value is the start of
    its key. The type is the queries', int8 or e4m3fn, and in 8 bits a float32 scale may follow each half."""
    out: Tensor
    starts: Tensor
    lengths: Tensor
    tables: Tensor
    most_queries: int
    scale: float
    window: int = 0
    """A query sees so many keys, its own among them, or with 0 all that come before it."""
    is_causal: bool = True
    """Otherwise a query sees as far ahead as it sees back."""
    soft_cap: float = 0
    sinks: Tensor | None = None
    images: Tensor | None = None
    """The first and last token of each image, as [sequences, images, 2]. Its tokens all see each other."""
    window_cuts_images: bool = False
    cache_scales: tuple[Tensor, Tensor] | tuple[None, None] = None, None
    """One for all keys, and one for all values."""
    log_totals: Tensor | None = None
    """For each token and head, it gets the logarithm of what the softmax divides by."""


@dataclass(frozen=True)
class Workgroup:
    team_rows: int
    teams: int
    fill: int = 8
    """Keys are split until a compute unit has so many teams, which is two waves for each SIMD of an MI50."""


@tuning.Setting
def workgroup(tokens: int, heads: int, size: int, is_float16: bool, has_matrix_unit: bool) -> list[Workgroup]:
    """For sequences of up to so many tokens, with so many heads for each KV head. One block reads the cache once."""
    rows, most_teams = tokens * heads, 2 * TEAMS if size <= 256 else TEAMS
    teams = math.ceil(rows / MANY_ROWS)
    many = [Workgroup(MANY_ROWS, max(teams, TEAMS) if teams <= most_teams else TEAMS)]
    if teams > most_teams:
        many.append(Workgroup(MANY_ROWS, most_teams))
    few = [Workgroup(each, math.ceil(rows / each)) for each in FEW_ROWS[size] if rows <= each * TEAMS]
    few.sort(key=lambda each: each.team_rows * each.teams)
    best, *others = many + few if has_matrix_unit else few + many
    if is_float16 and size == 256 and best.team_rows == 6 and best.teams > 1:
        best = replace(best, fill=12)  # This kernel leaves room for a third wave.
    return [best, *(replace(best, fill=fill) for fill in (16, 12, 8, 4) if fill != best.fill), *others[:2]]


def attend(step: Step, compute_units: int, has_matrix_unit: bool) -> None:
    out, sequences, kv_heads = step.out, len(step.lengths), step.cache.size(1)
    _, heads, size = out.shape
    shape = workgroup(step.most_queries, heads // kv_heads, size, out.dtype == torch.float16, has_matrix_unit)
    budget = min(compute_units * (shape.fill // shape.teams or 1) // (sequences * kv_heads), MOST_SEGMENTS)
    parts = logs = None
    if budget > 1:
        logs = out.new_empty(sequences, kv_heads, budget, shape.team_rows * shape.teams, dtype=torch.float32)
        parts = logs.new_empty(*logs.shape, size)
    shared = out, step.log_totals, parts, logs, step.starts, step.lengths
    torch.ops.vllm_gfx.attention(
        *(*shared, step.query, step.cache, step.tables, step.sinks, step.images),
        *(*step.cache_scales, step.scale, step.soft_cap, step.window, step.is_causal),
        *(step.window_cuts_images, step.most_queries, shape.team_rows, shape.teams),
    )
    if budget > 1:
        torch.ops.vllm_gfx.attention_merge(*shared, step.most_queries)
