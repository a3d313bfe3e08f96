"""The second half of a decoder layer: its norm and its router are one launch, and its sum joins the next norm."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_pp_group, get_tp_group
from vllm.model_executor.layers.fused_moe import GateLinear
from vllm.model_executor.layers.fused_moe.router.base_router import get_moe_padding_mask
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on, plain_weight
from vllm_gfx_kernels.decoder import launch
from vllm_gfx_kernels.quantized.adapter import decode
from vllm_gfx_kernels.quantized.adapter.runner import GfxMoERunner


def norm_of(layer: Any) -> launch.Norm:
    return launch.Norm(layer.weight, layer.variance_epsilon)


@dataclass(frozen=True)
class Unsummed:
    """A layer's output, as that of its shared expert and that of the others. Only the next norm reads it."""

    shared: Tensor
    routed: Tensor

    def normed(self, residual: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
        return launch.add_norm(self.shared, self.routed, residual, norm_of(norm))

    def __add__(self, residual: Tensor) -> Tensor:
        """For a draft that reads the states between layers."""
        return self.shared + self.routed + residual


def router_of(layer: Any, x: Tensor) -> launch.Router | None:
    """None unless the layer is a norm, a plain softmax router and the experts."""
    runner: Any = getattr(layer.mlp, "experts", None)
    if type(runner) is not GfxMoERunner or layer.layer_scale or layer.post_attention_layernorm.reduce_inputs:
        return None
    router, gate = runner.router, plain_weight(runner.gate, GateLinear, x.dtype)
    if (
        gate is None
        or runner.gate.out_dtype not in (None, x.dtype)
        or type(router) is not FusedTopKRouter
        or router.scoring_func != "softmax"
        or any(
            each is not None for each in (router.eplb_state, router.capture_fn, router._routing_replay_out)
        )
        or layer.mlp.replicate_shared_expert
        or layer.mlp.is_sequence_parallel
        or runner.moe_config.hidden_dim != x.size(1)
    ):
        return None
    return launch.Router(gate, router.top_k, router.renormalize)


def forward(layer: Any, x: Tensor, residual: Tensor) -> tuple[Tensor | Unsummed, Tensor] | None:
    """What the layer returns, from its attention's output. None where the step is vLLM's to take."""
    if torch.compiler.is_compiling() or not is_on(choice.DECODER):
        return None
    router = router_of(layer, x)
    if router is None or not launch.can_route(x, residual, router):
        return None
    norm, runner = norm_of(layer.post_attention_layernorm), layer.mlp.experts
    x, residual, routing = launch.route(x, residual, norm, router, get_moe_padding_mask(len(x)))
    runner.routed_experts._ensure_moe_quant_config_init()
    shared_x = None if runner.shared_experts is None else x
    result = decode.forward(runner, x, x, shared_x, None, routing)
    if result is None:
        return layer.mlp(x), residual
    if isinstance(result, tuple):
        is_alone = get_tp_group().world_size == get_pp_group().world_size == runner.moe_config.ep_size == 1
        if is_alone and all(each.is_contiguous() for each in result):
            return Unsummed(*result), residual
        result = result[0] + result[1]
    return runner._maybe_reduce_final_output(result, None, False), residual
