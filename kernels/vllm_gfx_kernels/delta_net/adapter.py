"""The class that vLLM builds Qwen3.5's delta net from. A batch with a prefill in it takes vLLM's kernels."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.linear import MergedColumnParallelLinear
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as stock

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on, plain_weight
from vllm_gfx_kernels.delta_net import launch

DTYPES = (torch.float16, torch.bfloat16)


def decodes(metadata: Any) -> launch.Batch | None:
    if metadata is None or metadata.num_prefills:
        return None
    if metadata.spec_sequence_masks is None:
        slots = metadata.non_spec_state_indices_tensor[: metadata.num_decodes, None]
        return launch.Batch(slots, metadata.non_spec_query_start_loc, None)
    slots = metadata.spec_state_indices_tensor[: metadata.num_spec_decodes]
    return launch.Batch(slots, metadata.spec_query_start_loc, metadata.num_accepted_tokens)


class GfxDeltaNet(stock.QwenGatedDeltaNetAttention):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_fused = (
            is_on(choice.DELTA_NET)
            and self._fused_gdn_gated_rms_norm is not None
            and not (self.gqa_interleaved_layout or self.use_replayssm or stock.GDN_AITER_TRITON_AVAILABLE)
            and (self.head_k_dim, self.head_v_dim, self.conv_kernel_size)
            == (launch.SIZE, launch.SIZE, launch.WIDTH)
            and self.num_v_heads % self.num_k_heads == 0
            and self.beta_scale == 1
            and self.activation in ("silu", "swish")
            and self.conv1d.bias is None
            and self.norm.norm_before_gate
            and self.get_state_dtype()[0] == self.model_config.dtype in DTYPES
        )

    def gate_weights(self, x: Tensor) -> Tensor | None:
        weight = plain_weight(self.in_proj_ba, MergedColumnParallelLinear, x.dtype)
        return weight if self.hidden_size <= launch.MOST_HIDDEN else None

    def forward(self, hidden_states: Tensor) -> Any:
        """vLLM's operator ends a piecewise graph, and calls the method below."""
        if not self.is_fused:
            return super().forward(hidden_states)
        projected, _ = self.in_proj_qkvz(hidden_states)
        is_inside = self.gate_weights(hidden_states) is not None
        source = hidden_states if is_inside else self.in_proj_ba(hidden_states)[0]
        out = projected.new_empty(len(projected), self.num_v_heads // self.tp_size, self.head_v_dim)
        name = stock._encode_layer_name(self.prefix)
        torch.ops.vllm.qwen_gdn_attention_core_fused_norm_packed(projected, source, out, layer_name=name)
        return self.out_proj(out.flatten(-2))[0]

    def _forward_core_fused_norm_packed(self, mixed_qkvz: Tensor, ba: Tensor, core_attn_out: Tensor) -> None:
        if not self.is_fused:
            super()._forward_core_fused_norm_packed(mixed_qkvz, ba, core_attn_out)
            return
        gates, metadata = self.gate_weights(ba), get_forward_context().attn_metadata
        batch = decodes(metadata.get(self.prefix) if isinstance(metadata, dict) else None)
        if batch is None or not launch.takes(batch, self.num_k_heads):
            self.unfused(mixed_qkvz, ba if gates is None else self.in_proj_ba(ba)[0], core_attn_out)
            return
        windows, states = self.kv_cache
        launch.decode(
            mixed_qkvz,
            ba,
            launch.Weights(gates, self.conv1d.weight, self.A_log, self.dt_bias, self.norm.weight),
            windows if stock.is_conv_state_dim_first() else windows.transpose(1, 2),
            states,
            batch,
            core_attn_out,
            self.norm.eps,
            self.norm.activation != "sigmoid",
        )

    def unfused(self, projected: Tensor, ba: Tensor, out: Tensor) -> None:
        heads, flat = out.size(1), out.flatten(1)
        qkv, z = projected.split([projected.size(1) - flat.size(1), flat.size(1)], dim=-1)
        self._forward_core(qkv, *self.split_ba(ba), out)
        self._fused_gdn_gated_rms_norm(
            x=flat,
            z=z,
            weight=self.norm.weight,
            out=flat,
            out_proj=self.out_proj,
            eps=self.norm.eps,
            num_v_heads=heads,
            head_v_dim=self.head_v_dim,
            norm_before_gate=True,
            activation=self.norm.activation,
        )


@cache
def register() -> None:
    stock.QwenGatedDeltaNetAttention.register_oot(GfxDeltaNet)
