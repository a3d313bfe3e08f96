"""Launches the fused norms."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from vllm_gfx_kernels import workgroups
from vllm_gfx_kernels.decoder import kernels

DTYPES = (torch.float16, torch.bfloat16)
MOST_TOKENS = 32  # Each reads the gate's weights again, from the cache.
MOST_HIDDEN, MOST_EXPERTS, MOST_CHOICES = 8192, 1024, 16
THREADS, WEIGHTS = 256, 16384  # Of a workgroup.


class Norm(NamedTuple):
    weight: Tensor
    epsilon: float


class Router(NamedTuple):
    gate: Tensor
    top_k: int
    renormalizes: bool


def can_route(x: Tensor, residual: Tensor, router: Router) -> bool:
    experts, hidden = router.gate.shape
    return (
        x.dtype == residual.dtype in DTYPES
        and x.is_contiguous()
        and residual.is_contiguous()
        and 0 < len(x) <= MOST_TOKENS
        and hidden <= MOST_HIDDEN
        and 0 < router.top_k <= min(experts, MOST_CHOICES)
        and experts <= MOST_EXPERTS
    )


def add_norm(first: Tensor, second: Tensor, residual: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    """The norm of their sum, and that sum. All three are contiguous."""
    normed, summed = torch.empty_like(first), torch.empty_like(first)
    kernels.gfx_add_norm[(len(first),)](
        *(first, second, residual, norm.weight, normed, summed, norm.epsilon, first.size(1)),
        num_warps=THREADS // workgroups.wave(),
    )
    return normed, summed


def route(
    x: Tensor, residual: Tensor, norm: Norm, router: Router, padding: Tensor | None
) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
    """The norm of x + residual, that sum, and the factors and the experts that are chosen. Padding gets -1."""
    (tokens, hidden), experts = x.shape, len(router.gate)
    normed, summed, logits = torch.empty_like(x), torch.empty_like(x), x.new_empty(tokens, experts)
    factors, choices = (
        x.new_empty(tokens, router.top_k, dtype=each) for each in (torch.float32, torch.int32)
    )
    rows = min(8, WEIGHTS // triton.next_power_of_2(hidden))
    kernels.gfx_route[triton.cdiv(experts, rows), tokens](
        *(
            x,
            residual,
            norm.weight,
            router.gate,
            router.gate.stride(0),
            padding,
            workgroups.counters(x.device),
        ),
        *(normed, summed, logits, factors, choices, norm.epsilon),
        *(hidden, experts, router.top_k, router.renormalizes, rows),
        num_warps=THREADS // workgroups.wave(),
    )
    return normed, summed, (factors, choices)
