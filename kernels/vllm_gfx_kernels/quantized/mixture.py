"""The two launches that take a few tokens through a MoE's experts, and through its shared expert."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from vllm_gfx_kernels.quantized.launch import CHUNK, Matrix, in_float16

MOST_CHOICES = 16
# Here a shared expert's weights are read once for every two tokens, and by its own launches for every eight.
MOST_SHARED_TOKENS = 16


class Activation(IntEnum):
    SILU = 1
    SWIGLU_OAI = 2


@dataclass(frozen=True)
class Routed:
    up: Matrix
    down: Matrix
    up_bias: Tensor | None
    down_bias: Tensor | None
    activation: Activation
    expert_map: Tensor | None


@dataclass(frozen=True)
class Projection:
    """In float16, or with scales in 8-bit integers."""

    weights: Tensor
    scales: Tensor | None

    @property
    def is_float16(self) -> bool:
        typed = self.weights if self.scales is None else self.scales
        return typed.dtype == torch.float16 and self.weights.is_contiguous()


@dataclass(frozen=True)
class Shared:
    """It computes sigmoid(gate(x)) * down(silu_and_mul(up(x)))."""

    up: Projection
    down: Projection
    gate: Projection

    def takes(self, x: Tensor) -> bool:
        return (
            x.dtype == torch.float16
            and len(x) <= MOST_SHARED_TOKENS
            and all(each.is_float16 for each in (self.up, self.down, self.gate))
            and self.gate.scales is None
            and self.gate.weights.shape == (1, x.size(1))
            and len(self.up.weights) % CHUNK == 0
        )


def decode(
    x: Tensor, choices: Tensor, factors: Tensor, routed: Routed, shared: Shared | None
) -> tuple[Tensor, Tensor | None]:
    """The weighted sum of each token's choices, and the shared expert's result."""
    up_bias, down_bias = (
        None if each is None else each.to(x.dtype) for each in (routed.up_bias, routed.down_bias)
    )
    expert_map = None if routed.expert_map is None else routed.expert_map.int().contiguous()
    first = (shared.up.weights, shared.up.scales, shared.gate.weights) if shared else (None, None, None)
    second = (shared.down.weights, shared.down.scales) if shared else (None, None)
    activated, *shared_inputs = torch.ops.vllm_gfx.quantized_moe_up(
        *in_float16(x), *routed.up.operands(), up_bias, choices, expert_map, int(routed.activation), *first
    )
    results: tuple[Tensor, Tensor | None] = torch.ops.vllm_gfx.quantized_moe_down(
        *(*in_float16(activated), *routed.down.operands(), down_bias),
        *(choices, factors.float(), expert_map, x.dtype == torch.bfloat16, *second, *shared_inputs),
    )
    return results
