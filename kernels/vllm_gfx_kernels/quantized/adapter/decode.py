"""A MoE layer's decode, in two launches of ours after vLLM's own router.

vLLM asks from inside its opaque operator, and still scales, adds and reduces what comes back. So the routing
and every step after the experts are its own, and this has only to decline what the two kernels lack.
"""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import MoEPrepareAndFinalizeNoDPEPModular
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.runner.shared_experts import SharedExpertsOrder
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized import mixture
from vllm_gfx_kernels.quantized.adapter.held import packed
from vllm_gfx_kernels.quantized.adapter.routed import ACTIVATIONS
from vllm_gfx_kernels.quantized.layout import Matrix

# Qwen3.5 and Qwen3-Next have it too. Another class with the same parts may compute something else.
SHARED_EXPERT = "vllm.model_executor.models.qwen3_moe", "Qwen3MoeMLP"


def is_plain(runner: Any) -> bool:
    """Whether a step is the gate, the router and then the experts, with no tokens sent to another GPU."""
    return type(runner.routed_experts).forward_modular is RoutedExperts.forward_modular and not (
        runner._fse_fuse_gate or runner.do_naive_dispatch_combine or runner.moe_config.pcp_size > 1
    )


def in_16_bits(layer: Any, theirs: Any, x: Tensor) -> mixture.Routed | None:
    """Experts that a checkpoint leaves unquantised, as a draft's often are."""
    if not (type(layer.quant_method) is UnquantizedFusedMoEMethod and type(theirs) is TritonExperts):
        return None
    weights = layer.w13_weight, layer.w2_weight
    activation = ACTIVATIONS.get((layer.activation, theirs.activation_config.clamp_limit))
    if not (
        activation and is_on(choice.PLAIN_EXPERTS) and all(mixture.is_plain(each, x) for each in weights)
    ):
        return None
    up, down = map(Matrix.plain, weights)
    return mixture.Routed(up, down, theirs.w1_bias, theirs.w2_bias, activation, layer.expert_map)


def described(layer: Any, x: Tensor) -> mixture.Routed | None:
    """A layer's experts, if the two launches compute all of them for activations of this type."""
    method = layer.quant_method
    found: mixture.Routed | None
    if (kernel := method.moe_kernel) is None:
        found = method.routed(layer) if hasattr(method, "routed") else None
    elif type(kernel.prepare_finalize) is MoEPrepareAndFinalizeNoDPEPModular:
        own = kernel.fused_experts
        if getattr(own, "_lora_context", None) is not None:
            return None
        found = own.routed(layer) if hasattr(own, "routed") else in_16_bits(layer, own, x)
    else:
        return None
    return found if found and found.activation and not layer.apply_router_weight_on_input else None


def routed_experts(runner: Any, x: Tensor) -> mixture.Routed | None:
    found, top_k = described(runner.routed_experts, x), runner.moe_config.experts_per_token
    return found if found and top_k > 0 and not found.is_listed(len(x), top_k) else None


def projection(layer: Any, kind: object) -> Matrix | None:
    """A layer that has an adapter is of another class."""
    if layer.__class__ is not kind or layer.bias is not None:
        return None
    has_16_bits = type(layer.quant_method) is linear.UnquantizedLinearMethod
    return Matrix.plain(layer.weight) if has_16_bits else packed(layer)


def shared_expert(mlp: Any, x: Tensor, routed: mixture.Routed) -> mixture.Shared | None:
    if (type(mlp).__module__, type(mlp).__name__) != SHARED_EXPERT:
        return None
    up = projection(mlp.gate_up_proj, linear.MergedColumnParallelLinear)
    down = projection(mlp.down_proj, linear.RowParallelLinear)
    gate = projection(mlp.expert_gate, linear.ReplicatedLinear)
    if not (up and down and gate) or type(mlp.act_fn) is not SiluAndMul or mlp.down_proj.reduce_results:
        return None
    shared = mixture.Shared(up, down, gate.weights)
    return shared if shared.can_join(x, routed) else None


def place(x: Tensor) -> tuple[object, ...]:
    """A model may pad or project the routed experts' input, and not the shared expert's."""
    return x.data_ptr(), x.shape, x.stride()


def forward(
    runner: Any,
    x: Tensor,
    logits: Tensor,
    shared_x: Tensor | None,
    input_ids: Tensor | None,
    routing: tuple[Tensor, Tensor] | None = None,
) -> Tensor | tuple[Tensor, Tensor] | None:
    """What MoERunner._forward_impl returns, or None where the step is vLLM's to take.

    `routing` is the router's factors and choices, where the caller has them already.
    """
    if not (len(x) and is_plain(runner)) or (routed := routed_experts(runner, x)) is None:
        return None
    holder, shared = runner.shared_experts, None
    if holder is not None and shared_x is not None and place(shared_x) == place(x):
        shared = shared_expert(holder._layer, x, routed)
    is_apart = holder is not None and shared is None
    overlaps = is_apart and holder.maybe_forward_async(shared_x)

    if routing is None and runner.gate is not None:
        logits, _ = runner.gate(x)
    factors, choices = routing or runner.router.select_experts(x, logits, torch.int32, input_ids=input_ids)
    out, shared_out = mixture.decode(x, choices, factors, routed, shared)

    if is_apart:
        if overlaps:
            holder.wait()
        else:
            holder(shared_x, SharedExpertsOrder.NO_OVERLAP)
        shared_out = holder.output
    return out if shared_out is None else (shared_out, out)
