"""A decode of Qwen3.5's gated delta net, and the recurrence that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.reference import normal, starts, with_gaps
from vllm_gfx_kernels.delta_net import launch
from vllm_gfx_kernels.delta_net.launch import SIZE, WIDTH

EPSILON = 1e-6


def unfused(
    projected: Tensor,
    x: Tensor,
    weights: launch.Weights,
    windows: Tensor,
    states: Tensor,
    batch: launch.Batch,
    out: Tensor,
    epsilon: float,
    is_silu: bool,
) -> None:
    """launch.decode, by the kernels that vLLM has for a step with drafts."""
    heads, (slots, bounds, accepted) = states.size(1), batch
    b, a = vllm("model_executor.layers.utils").rocm_unquantized_gemm_impl(x, weights.gates).chunk(2, 1)
    qkv, z = projected.tensor_split([windows.size(1)], 1)
    mixed = vllm("model_executor.layers.mamba.ops.causal_conv1d").causal_conv1d_update(
        *(qkv, windows, weights.taps, None, "silu", slots[:, 0], accepted, bounds, slots.size(1)),
        out=torch.empty_like(qkv),
    )
    both, v = mixed.view(1, len(x), -1, SIZE).tensor_split([-heads], 2)
    recurrence = vllm("third_party.flash_linear_attention.ops.fused_sigmoid_gating")
    result, _ = recurrence.fused_sigmoid_gating_delta_rule_update(
        *(weights.log_decays, a, b, weights.step_biases, *both.chunk(2, 2), v),
        initial_state=states,
        cu_seqlens=bounds,
        ssm_state_indices=slots,
        num_accepted_tokens=accepted,
        use_qk_l2norm_in_kernel=True,
    )
    vllm("models.qwen3_5.common.fused_gdn_gated_norm").fused_gdn_gated_rms_norm(
        result.view_as(out),
        z,
        weights.norm,
        out,
        epsilon,
        heads,
        SIZE,
        True,
        "silu" if is_silu else "sigmoid",
    )


@dataclass(frozen=True)
class Decode:
    """The result is two steps' output, so that it shows the states that the first one leaves."""

    lengths: tuple[int, ...] = (3, 1, 2)
    drafts: int = 2
    key_heads: int = 16
    heads: int = 32
    hidden: int = 2048
    dtype: torch.dtype = torch.float16
    state_dtype: torch.dtype = torch.float32
    is_silu: bool = True

    @property
    def channels(self) -> int:
        return (2 * self.key_heads + self.heads) * SIZE

    def tokens(self, step: int) -> tuple[Tensor, Tensor]:
        """The projection to q, k, v and z, and the hidden states."""
        widths = self.channels + self.heads * SIZE, self.hidden
        projected, x = normal(sum(self.lengths), sum(widths), seed=step).to(self.dtype).split(widths, 1)
        return projected.contiguous(), x.contiguous()

    def weights(self) -> launch.Weights:
        return launch.Weights(
            (normal(2 * self.heads, self.hidden, seed=2) * self.hidden**-0.5).to(self.dtype),
            (normal(self.channels, WIDTH, seed=3) / 2).to(self.dtype),
            normal(self.heads, seed=4) - 1,
            normal(self.heads, seed=5).to(self.dtype),
            (1 + normal(SIZE, seed=6) / 8).to(self.dtype),
        )

    def caches(self) -> tuple[Tensor, Tensor]:
        slots = 1 + len(self.lengths) * (1 + self.drafts)
        windows = normal(slots, WIDTH - 1 + self.drafts, self.channels, seed=7).to(self.dtype).transpose(1, 2)
        return windows, (normal(slots, self.heads, SIZE, SIZE, seed=8) / 8).to(self.state_dtype)

    def batch(self, step: int, device: str) -> launch.Batch:
        slots = torch.arange(len(self.lengths) * (1 + self.drafts), 0, -1).view(len(self.lengths), -1)
        accepted = torch.tensor([max(1, each - step) for each in self.lengths]).int().to(device)
        return launch.Batch(
            slots.int().to(device), starts(self.lengths, device), accepted if self.drafts else None
        )

    def expected(self) -> Tensor:
        gates, taps, log_decays, step_biases, norm = (
            each.double() for each in self.weights() if each is not None
        )
        windows, states = (each.double() for each in self.caches())
        outputs = []
        for step in range(2):
            projected, x = (each.double() for each in self.tokens(step))
            slots, bounds, accepted = self.batch(step, "cpu")
            for index, (start, end) in enumerate(pairwise(bounds.tolist())):
                own, last = slots[index], 0 if accepted is None else int(accepted[index]) - 1
                inputs = projected[start:end, : self.channels].T
                seen = torch.cat([windows[own[0], :, last : last + WIDTH - 1], inputs], 1)
                windows[own[0], :, : seen.size(1) - 1], state = seen[:, 1:], states[own[last]]
                for place, token in enumerate(range(start, end)):
                    mixed = silu((seen[:, place : place + WIDTH] * taps).sum(1)).view(-1, SIZE)
                    b, a = (gates @ x[token]).view(2, -1, 1)
                    decay = (-log_decays.exp()[:, None] * softplus(a + step_biases[:, None])).exp()
                    state, out = self.recur(state * decay[..., None], mixed, b.sigmoid())
                    states[own[place]], z = state, projected[token, self.channels :].view(-1, SIZE)
                    out = out * (out.square().mean(1, keepdim=True) + EPSILON).rsqrt() * norm
                    outputs.append((out * (silu(z) if self.is_silu else z.sigmoid())).flatten())
        return torch.stack(outputs)

    def recur(self, state: Tensor, mixed: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        both, value = mixed.split([2 * self.key_heads, self.heads])
        both = both * (both.square().sum(1, keepdim=True) + 1e-6).rsqrt()
        query, key = both.repeat_interleave(self.heads // self.key_heads, 0)[:, None].chunk(2)
        state = state + (beta * (value - (state * key).sum(2)))[..., None] * key
        return state, (state * query).sum(2) * SIZE**-0.5

    def prepare(self, device: str, is_stock: bool = False) -> Callable[[], Tensor]:
        weights = launch.Weights._make(each if each is None else each.to(device) for each in self.weights())
        steps = [
            ([each.to(device) for each in self.tokens(step)], self.batch(step, device)) for step in range(2)
        ]
        if weights.gates is not None and not is_stock:
            weights = weights._replace(gates=with_gaps(weights.gates))
        decode = unfused if is_stock else launch.decode
        first = [each.to(device) for each in self.caches()]

        def run() -> Tensor:
            windows, states = (each.clone() for each in first)
            out = windows.new_full((2, sum(self.lengths), self.heads * SIZE), torch.nan)
            for part, ((projected, x), batch) in zip(out, steps, strict=True):
                decode(projected, x, weights, windows, states, batch, part, EPSILON, self.is_silu)
            return out.flatten(0, 1)

        return run
