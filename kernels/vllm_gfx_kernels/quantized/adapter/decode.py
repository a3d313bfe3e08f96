"""A MoE layer's decode, in two launches of ours after vLLM's own router.

vLLM asks from inside its opaque operator, and still scales, adds and reduces what comes back. So the routing
and every step after the experts are its own, and this has only to decline what the two kernels lack.
"""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import MoEPrepareAndFinalizeNoDPEPModular
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.runner.shared_experts import SharedExpertsOrder

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized import mixture
from vllm_gfx_kernels.quantized.adapter import experts
from vllm_gfx_kernels.quantized.adapter.at_load import RoundedMethod

# By vLLM's name and the model's limit. gpt-oss's activation always has its own.
ACTIVATIONS = {
    (MoEActivation.SILU, None): mixture.Activation.SILU,
    (MoEActivation.SWIGLUOAI, None): mixture.Activation.SWIGLU_OAI,
    (MoEActivation.SWIGLUOAI, 7): mixture.Activation.SWIGLU_OAI,
}
# Qwen3.5 and Qwen3-Next have it too. Another class with the same parts may compute something else.
SHARED_EXPERT = "vllm.model_executor.models.qwen3_moe", "Qwen3MoeMLP"


def is_plain(runner: Any) -> bool:
    """Whether a step is the gate, the router and then the experts, with no tokens sent to another GPU."""
    return type(runner.routed_experts).forward_modular is RoutedExperts.forward_modular and not (
        runner._fse_fuse_gate or runner.do_naive_dispatch_combine or runner.moe_config.pcp_size > 1
    )


def routed_experts(runner: Any, x: Tensor) -> mixture.Routed | None:
    layer, kernel = runner.routed_experts, runner.routed_experts.quant_method.moe_kernel
    ours: Any = kernel and kernel.fused_experts
    if not (
        isinstance(ours, experts.GfxIntegerExperts)
        and type(kernel.prepare_finalize) is MoEPrepareAndFinalizeNoDPEPModular
        and ours._lora_context is None
        and (activation := ACTIVATIONS.get((layer.activation, ours.activation_config.clamp_limit)))
        and not layer.apply_router_weight_on_input
    ):
        return None
    up, down = matrices = ours.matrices(layer.w13_weight, layer.w2_weight)
    top_k = runner.moe_config.experts_per_token
    if (
        not 0 < top_k <= mixture.MOST_CHOICES
        or experts.is_prefill(len(x) * top_k, layer.w13_weight, layer.expert_map)
        or ours.leaves_to_triton(x, matrices, False)
    ):
        return None
    return mixture.Routed(up, down, ours.w1_bias, ours.w2_bias, activation, layer.expert_map)


def projection(layer: Any, kind: object) -> mixture.Projection | None:
    """A layer that has an adapter is of another class."""
    if layer.__class__ is not kind or layer.bias is not None:
        return None
    if type(layer.quant_method) is RoundedMethod:
        return mixture.Projection(layer.rounded_weight, layer.rounded_scales)
    is_16_bits = type(layer.quant_method) is linear.UnquantizedLinearMethod
    return mixture.Projection(layer.weight, None) if is_16_bits else None


def shared_expert(mlp: Any, x: Tensor) -> mixture.Shared | None:
    if (type(mlp).__module__, type(mlp).__name__) != SHARED_EXPERT or not is_on(choice.GEMM):
        return None
    up = projection(mlp.gate_up_proj, linear.MergedColumnParallelLinear)
    down = projection(mlp.down_proj, linear.RowParallelLinear)
    gate = projection(mlp.expert_gate, linear.ReplicatedLinear)
    if not (up and down and gate) or type(mlp.act_fn) is not SiluAndMul or mlp.down_proj.reduce_results:
        return None
    shared = mixture.Shared(up, down, gate)
    return shared if shared.takes(x) else None


def place(x: Tensor) -> tuple[object, ...]:
    """A model may pad or project the routed experts' input, and not the shared expert's."""
    return x.data_ptr(), x.shape, x.stride()


def forward(
    runner: Any, x: Tensor, logits: Tensor, shared_x: Tensor | None, input_ids: Tensor | None
) -> Tensor | tuple[Tensor, Tensor] | None:
    """What MoERunner._forward_impl returns, or None where the step is vLLM's to take."""
    if not (len(x) and is_plain(runner)) or (routed := routed_experts(runner, x)) is None:
        return None
    holder, shared = runner.shared_experts, None
    if holder is not None and shared_x is not None and place(shared_x) == place(x):
        shared = shared_expert(holder._layer, x)
    is_apart = holder is not None and shared is None
    overlaps = is_apart and holder.maybe_forward_async(shared_x)

    if runner.gate is not None:
        logits, _ = runner.gate(x)
    factors, choices = runner.router.select_experts(x, logits, torch.int32, input_ids=input_ids)
    out, shared_out = mixture.decode(x, choices, factors, routed, shared)

    if is_apart:
        if overlaps:
            holder.wait()
        else:
            holder(shared_x, SharedExpertsOrder.NO_OVERLAP)
        shared_out = holder.output
    return out if shared_out is None else (shared_out, out)
