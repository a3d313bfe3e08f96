"""Launches a gated delta net's decode."""

from typing import NamedTuple

from torch import Tensor

from vllm_gfx_kernels import workgroups
from vllm_gfx_kernels.delta_net import kernels

SIZE, WIDTH = int(kernels.SIZE.value), int(kernels.WIDTH.value)
MOST_HIDDEN = 8192


class Weights(NamedTuple):
    gates: Tensor | None
    """The projection to b and a, or None where the caller has made that product."""
    taps: Tensor
    log_decays: Tensor
    step_biases: Tensor
    norm: Tensor


class Batch(NamedTuple):
    slots: Tensor
    """[sequences, tokens]: where the state after each token goes. The first also has the convolution's window."""
    starts: Tensor
    accepted: Tensor | None
    """With drafts, how many of the last step's tokens stand."""


def takes(batch: Batch, heads: int) -> bool:
    sequences, tokens = batch.slots.shape
    return 0 < sequences * heads <= workgroups.COUNTERS and tokens <= kernels.MOST_TOKENS.value


def decode(
    projected: Tensor,
    source: Tensor,
    weights: Weights,
    windows: Tensor,
    states: Tensor,
    batch: Batch,
    out: Tensor,
    epsilon: float,
    is_silu: bool,
) -> None:
    """`projected` has q, k, v and z. `source` is the hidden state, or else b and a.

    `windows` is [slots, channels, tokens], and `states` is [slots, heads, values, keys].
    """
    heads, wave = states.size(1), workgroups.wave()
    kernels.gfx_delta_net[heads, len(batch.slots)](
        projected,
        projected.stride(0),
        source,
        source.stride(0),
        *weights,
        windows,
        states,
        batch.slots,
        batch.slots.stride(0),
        batch.starts,
        batch.starts if batch.accepted is None else batch.accepted,
        int(batch.accepted is not None),
        workgroups.counters(out.device),
        out,
        epsilon,
        WINDOW_STRIDES=windows.stride(),
        STATE_STRIDE=states.stride(0),
        KEY_HEADS=(windows.size(1) // SIZE - heads) // 2,
        HEADS=heads,
        HIDDEN=0 if weights.gates is None else source.size(1),
        GATE_STRIDE=0 if weights.gates is None else weights.gates.stride(0),
        IS_SILU=is_silu,
        LANES=wave,
        num_warps=kernels.THREADS.value // wave,
    )
