"""Launches the kernels of top-k and top-p, and of the check for finite logits."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from vllm_gfx_kernels.sampling import kernels, search
from vllm_gfx_kernels.workgroups import wave

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
GROUP, CHUNK = search.GROUP.value, search.CHUNK.value
MOST_TOKENS = 2**19  # A workgroup holds a row's maxima in its registers.
MOST_ROWS = 65535
THREADS = 512


class Settings(NamedTuple):
    """`requests` has each row's place in the others. A top-k of the whole vocabulary keeps everything."""

    requests: Tensor
    temperatures: Tensor | None
    top_ks: Tensor
    top_ps: Tensor


def takes(logits: Tensor) -> bool:
    rows, size = logits.shape
    return (
        logits.dtype in DTYPES and logits.stride(1) == 1 and 0 < rows <= MOST_ROWS and 1 < size <= MOST_TOKENS
    )


def by_group(logits: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    """Room for a value of each group."""
    groups = triton.next_power_of_2(triton.cdiv(logits.size(1), GROUP))
    return logits.new_empty(len(logits), max(groups, CHUNK), dtype=dtype)


def rows_of(logits: Tensor) -> tuple[Tensor, int, int]:
    return logits, logits.stride(0), logits.size(1)


def grid(logits: Tensor) -> tuple[int, int]:
    return triton.cdiv(logits.size(1), CHUNK * GROUP), len(logits)


def screen(logits: Tensor, spoiled: Tensor) -> None:
    """As vllm_gfx.engine.finite.screen, in two launches."""
    maxima = by_group(logits)
    shape = {"GROUPS": maxima.size(1), "num_warps": THREADS // wave()}
    kernels.gfx_logits_maxima[grid(logits)](*rows_of(logits), None, None, maxima, None, None, **shape)
    kernels.gfx_logits_cut[(len(logits),)](
        *rows_of(logits), None, None, None, None, maxima, None, None, None, spoiled, **shape
    )


def truncate(logits: Tensor, settings: Settings, spoiled: Tensor | None = None) -> Tensor:
    """The logits over their temperature, in float32, with -inf for those that top-k and top-p drop.

    Contiguous float32 logits with no temperatures are changed in place. With `spoiled`, it screens them first.
    """
    maxima, masses, listed = by_group(logits), by_group(logits, torch.float32), by_group(logits)
    cuts, rows, warps = maxima.new_empty(len(logits), 2), rows_of(logits), THREADS // wave()
    is_ours = settings.temperatures is None and logits.dtype == torch.float32 and logits.is_contiguous()
    out = logits if is_ours else logits.new_empty(logits.shape, dtype=torch.float32)
    shape = {"GROUPS": maxima.size(1), "num_warps": warps}
    kernels.gfx_logits_maxima[grid(logits)](*rows, *settings[:2], maxima, masses, None, **shape)
    kernels.gfx_logits_cut[(len(logits),)](*rows, *settings, maxima, masses, listed, cuts, spoiled, **shape)
    kernels.gfx_logits_keep[grid(logits)](*rows, *settings[:2], cuts, out, num_warps=warps)
    return out


def by_request(spoiled: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
    """As vllm_gfx.engine.finite.by_request, in one launch."""
    out = spoiled.new_empty(len(counts))
    kernels.gfx_spoiled_requests[(len(counts),)](spoiled, starts, counts, out, num_warps=1)
    return out


def count_drafts(drafts: Tensor, requests: Tensor, starts: Tensor, bonus: int) -> tuple[Tensor, Tensor]:
    """How many drafts each request has, and how many of them its rows of logits verify."""
    drafted, verified = starts.new_empty(2, len(requests))
    kernels.gfx_count_drafts[(len(requests),)](
        drafts, requests, starts, bonus, drafted, verified, drafts.size(1), num_warps=1
    )
    return drafted, verified
