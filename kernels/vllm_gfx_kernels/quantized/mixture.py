"""A MoE's experts: two launches for a few tokens, with the shared expert in them, and four for a listed batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vllm_gfx_kernels.quantized import geometry, launch
from vllm_gfx_kernels.quantized.launch import Activation, Beside, Choices, Listed, Product
from vllm_gfx_kernels.quantized.layout import Decoder, Matrix

# Here a shared expert's weights are read once for every two or four tokens, and by its own launches for more.
MOST_SHARED_TOKENS = 16


@dataclass(frozen=True)
class Routed:
    """`up` has all gates and then all values, except that gpt-oss's alternate."""

    up: Matrix
    down: Matrix
    up_bias: Tensor | None
    down_bias: Tensor | None
    activation: Activation
    expert_map: Tensor | None
    rounds: bool = False

    @property
    def experts(self) -> int:
        """Those that a token may choose, on any GPU."""
        return len(self.up.weights if self.expert_map is None else self.expert_map)

    def is_listed(self, tokens: int, top_k: int) -> bool:
        each = (self.up.nbytes + self.down.nbytes) // len(self.up.weights)
        return geometry.is_listed(tokens, top_k, self.experts, each)

    def products(self, dtype: torch.dtype) -> tuple[Product, Product]:
        up, down = (None if each is None else each.to(dtype) for each in (self.up_bias, self.down_bias))
        return Product(self.up, up, self.rounds, self.activation), Product(self.down, down, self.rounds)

    def choices(self, experts: Tensor) -> Choices:
        expert_map = None if self.expert_map is None else self.expert_map.int().contiguous()
        return Choices(experts.int().contiguous(), expert_map)


@dataclass(frozen=True)
class Shared:
    """It computes sigmoid(gate(x)) * down(silu_and_mul(up(x)))."""

    up: Matrix
    down: Matrix
    gate: Tensor

    def can_join(self, x: Tensor, routed: Routed) -> bool:
        pairs = (self.up, routed.up), (self.down, routed.down)
        plain = [each.weights for each, _ in pairs if each.decoder == Decoder.PLAIN]
        return (
            len(x) <= MOST_SHARED_TOKENS
            and routed.activation == Activation.SILU
            and self.down.columns * 2 == self.up.rows
            and all(own.decoder.can_join(other.decoder) for own, other in pairs)
            and all(is_plain(each, x) for each in (*plain, self.gate))
            and self.gate.shape == (1, x.size(1))
        )


def is_plain(weights: Tensor, x: Tensor) -> bool:
    """Whether the kernels can read these 16-bit weights as they are."""
    *stack, rows, columns = weights.shape
    *experts, apart, step = weights.stride()
    is_regular = step == 1 and apart % 8 == columns % 8 == 0 and experts == [rows * apart] * len(stack)
    return is_regular and weights.dtype == x.dtype and x.dtype in (torch.float16, torch.bfloat16)


def decode(
    x: Tensor, choices: Tensor, factors: Tensor, routed: Routed, shared: Shared | None = None
) -> tuple[Tensor, Tensor | None]:
    """The weighted sum of each token's choices, and the shared expert's result."""
    x, first, second = x.contiguous(), None, None
    if shared:
        gates = x.new_empty(len(x), dtype=torch.float32)
        first = Beside(x.new_empty(len(x), shared.down.columns), x, shared.up, gates, shared.gate)
        second = Beside(x.new_empty(len(x), shared.down.rows), first.out, shared.down, gates)
    (up, down), chosen = routed.products(x.dtype), routed.choices(choices)
    activated = launch.few(x, up, chosen, beside=first)
    out = launch.few(activated, down, chosen, flat(factors), sums=True, beside=second)
    return out, None if second is None else second.out


def product(x: Tensor, own: Product, routing: Choices | Listed, factors: Tensor | None = None) -> Tensor:
    """A row for each choice."""
    scaled = None if factors is None else flat(factors)
    if isinstance(routing, Listed):
        return launch.many(x.contiguous(), own, routing, scaled)
    return launch.few(x.contiguous(), own, routing, scaled)


def flat(factors: Tensor) -> Tensor:
    return factors.float().contiguous().view(-1)
