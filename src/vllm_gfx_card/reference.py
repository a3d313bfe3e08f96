"""Synthetic inputs, and what float64 on the CPU makes of them."""

from collections.abc import Sequence
from itertools import accumulate

import torch

from vllm_gfx_hardware import choice
from vllm_gfx_hardware.targets import Target

DTYPES = (torch.float16, torch.bfloat16)
IN_8_BITS = 0.05
"""The error allowed where a kernel rounds its activations so."""


def fp8_dtype(target: Target) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, f"float8_{target.fp8}")
    return dtype


def normal(*shape: int, seed: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gaps(weight: torch.Tensor) -> torch.Tensor:
    """With NaN after each row, where vLLM leaves a gap on RDNA 3."""
    return torch.nn.functional.pad(weight, (0, 64), value=torch.nan)[:, :-64]


def starts(lengths: Sequence[int], device: str) -> torch.Tensor:
    """Where each sequence begins in a packed batch, and where the last ends."""
    return torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    lengths: Sequence[tuple[int, int]],
    *,
    causal: bool,
) -> torch.Tensor:
    """Attention over packed (token, head, size) tensors. `lengths` has each sequence's queries and keys.

    The queries are a sequence's last tokens.
    """
    query_lengths, key_lengths = map(list, zip(*lengths, strict=True))
    group = query.shape[1] // key.shape[1]
    queries = torch.split(query.double(), query_lengths)
    keys, values = (
        torch.split(each.double().repeat_interleave(group, dim=1), key_lengths) for each in (key, value)
    )
    outputs = []
    for q, k, v in zip(queries, keys, values, strict=True):
        scores = torch.einsum("qhd,khd->hqk", q, k) * q.shape[-1] ** -0.5
        if causal:
            future = torch.ones(len(q), len(k), dtype=torch.bool).triu(len(k) - len(q) + 1)
            scores.masked_fill_(future, -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), v))
    return torch.cat(outputs)


def in_int8(x: torch.Tensor) -> torch.Tensor:
    """Each 32 values of a row as the nearest multiples of 1/127 of their largest."""
    chunks = x.double().unflatten(-1, (-1, 32))
    steps = chunks.abs().amax(-1, keepdim=True).clamp(min=2**-100) / 127
    return torch.flatten((chunks / steps).round() * steps, -2)


def error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference, as a share of the largest expected value in its row. NaN if anything is."""
    if actual.shape != expected.shape:
        raise ValueError(f"the result's shape is {tuple(actual.shape)}, not {tuple(expected.shape)}")
    return float(((actual.cpu().double() - expected).abs().amax(-1) / expected.abs().amax(-1)).max())


def limit(dtype: torch.dtype) -> float:
    """The error allowed to a kernel that rounds to `dtype` a few times."""
    return 4 * torch.finfo(dtype).eps


def loose_limit(dtype: torch.dtype) -> float:
    """For a first start and a tuning, where to reject a sound kernel would cost more than to miss a rounding."""
    return max(2 * limit(dtype), IN_8_BITS * any(map(choice.is_set, choice.OPTIONS)))
