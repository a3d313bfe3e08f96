# SPDX-License-Identifier: Apache-2.0
"""4-bit MoE decode on gfx906 and gfx1030. The weights keep Triton's layout, and prefill stays with it.

vLLM calls experts from inside an opaque operator, so they may branch on shapes. Nothing here reads a
tensor's values, so a captured graph follows each step's routing.
"""

import torch
import vllm.model_executor.layers.fused_moe.modular_kernel as mk
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonWNA16Experts
from vllm.model_executor.layers.quantization.utils import gfx_int4_utils

# The kernel reads an expert once for each token that chose it, and Triton once for up to 16 of them.
MAX_CHOICES_PER_EXPERT = 4


def can_multiply(weights: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None) -> bool:
    rows, columns = weights.size(1), weights.size(2) * 2
    return (
        scales.dtype == torch.float16
        and all(each is None or each.is_contiguous() for each in (weights, scales, zeros))
        and gfx_int4_utils.can_multiply(rows, columns, columns // scales.size(2))
    )


class GfxInt4Experts(TritonWNA16Experts):
    def apply(
        self,
        output: torch.Tensor,
        hidden_states: torch.Tensor,
        w1: torch.Tensor,
        w2: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        activation: MoEActivation,
        global_num_experts: int,
        expert_map: torch.Tensor | None,
        a1q_scale: torch.Tensor | None,
        a2_scale: torch.Tensor | None,
        workspace13: torch.Tensor,
        workspace2: torch.Tensor,
        expert_tokens_meta: mk.ExpertTokensMetadata | None,
        apply_router_weight_on_input: bool,
    ) -> None:
        up = w1, self.w1_scale, self.quant_config.w1_zp
        down = w2, self.w2_scale, self.quant_config.w2_zp
        if not (
            topk_ids.numel() <= MAX_CHOICES_PER_EXPERT * max(global_num_experts, w1.size(0))
            and hidden_states.dtype == torch.float16
            and can_multiply(*up)
            and can_multiply(*down)
        ):
            super().apply(
                *(output, hidden_states, w1, w2, topk_weights, topk_ids, activation, global_num_experts),
                *(expert_map, a1q_scale, a2_scale, workspace13, workspace2, expert_tokens_meta),
                apply_router_weight_on_input,
            )
            return

        multiply = torch.ops._rocm_C.gfx_int4_moe_gemm
        choices = topk_ids.int().contiguous()
        factors = None if apply_router_weight_on_input else topk_weights.float().contiguous()
        if expert_map is not None:
            expert_map = expert_map.int().contiguous()
        terms = self.terms(w1, w2, topk_weights, topk_ids, expert_map, apply_router_weight_on_input)
        x = hidden_states.contiguous()
        projected = multiply(x, *up, choices, None, expert_map)
        terms.add_up(projected, x)
        activated = projected.new_empty(choices.numel(), self.adjust_N_for_activation(w1.size(1), activation))
        self.activation(activation, activated, projected.flatten(0, 1))
        parts = multiply(activated, *down, choices, factors, expert_map)
        terms.add_down(parts, activated)
        self.moe_sum(parts, output)
