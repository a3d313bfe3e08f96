"""MoE experts whose weights are integers, FP8, MXFP4 or NVFP4.

vLLM calls experts from inside an opaque operator, so they may branch on shapes. Nothing here reads a
tensor's values, so a captured graph follows each step's routing.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.config import fp8_w8a16_moe_quant_config
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts, TritonWNA16Experts
from vllm.model_executor.layers.quantization.utils.quant_utils import kMxfp4Static, kNvfp4Static

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.quantized import layout, mixture
from vllm_gfx_kernels.quantized.adapter import routed
from vllm_gfx_kernels.quantized.adapter.held import DTYPES, hold, name_of
from vllm_gfx_kernels.quantized.launch import Activation
from vllm_gfx_kernels.quantized.layout import Format, Matrix


class GfxIntegerExperts(TritonWNA16Experts):  # type: ignore[misc]
    """Triton keeps a layer that our kernels do not take."""

    layer: Any = None
    """The one that holds the weights, once they are repacked."""

    def format(self) -> Format:
        return Format.INT4 if self.quant_config.use_int4_w4a16 else Format.INT8

    def stored(self, layer: Any) -> list[tuple[str, Any, Any]]:
        """Each product's parameter of weights, and its scales and minors as they were loaded."""
        config = self.quant_config
        return [("w13_weight", config.w1_scale, config.w1_zp), ("w2_weight", config.w2_scale, config.w2_zp)]

    def can_pack(self, codes: Tensor, scales: Tensor, zeros: Tensor | None) -> bool:
        columns = codes.size(2) * 8 // self.format().bits
        return (
            codes.dtype == torch.uint8
            and scales.dtype == self.moe_config.in_dtype in DTYPES
            and (zeros is None or self.format() == Format.INT4)
            and layout.can_pack(self.format(), codes.size(1), columns, columns // scales.size(2))
        )

    def pack(self, codes: Tensor, scales: Tensor, zeros: Any) -> Matrix:
        zeros = None if zeros is None else layout.nibbles(zeros.mT).mT
        return layout.pack(self.format(), codes, scales, zeros, is_paired=self.format() == Format.INT4)

    def process_weights_after_loading(self, layer: Any) -> None:
        """vLLM may make these experts anew for a layer that is repacked already."""
        stored = self.stored(layer)
        if layer.w13_weight.dim() == 3:
            if not all(self.can_pack(getattr(layer, name), *others) for name, *others in stored):
                return
            layer.held = [
                hold(
                    layer,
                    self.pack(getattr(layer, name).data.view(torch.uint8), scales, minors),
                    *(name, name_of(layer, scales), name_of(layer, minors)),
                )
                for name, scales, minors in stored
            ]
        self.layer = layer

    def routed(self, layer: Any) -> mixture.Routed | None:
        """Its activation is NONE where the products cannot apply the layer's."""
        if self.layer is None:
            return None
        activation = routed.ACTIVATIONS.get((layer.activation, self.activation_config.clamp_limit))
        up, down = (each.of(layer) for each in layer.held)
        biases, rounds = (self.w1_bias, self.w2_bias), choice.is_set(choice.FAST)
        return mixture.Routed(up, down, *biases, activation or Activation.NONE, layer.expert_map, rounds)

    def moe_problem_size(self, a1: Tensor, w1: Tensor, w2: Tensor, topk_ids: Tensor) -> Any:
        if self.layer is None:
            return super().moe_problem_size(a1, w1, w2, topk_ids)
        return len(w1), len(a1), self.layer.held[0].rows, a1.size(1), topk_ids.size(1)

    def workspace_shapes(self, M: int, N: int, K: int, *given: object, **named: object) -> Any:
        return ((0,), (0,), (M, K)) if self.layer else super().workspace_shapes(M, N, K, *given, **named)

    def unpacked(self, *step: object) -> None:
        super().apply(*step)

    def apply(
        self,
        output: Tensor,
        hidden_states: Tensor,
        w1: Tensor,
        w2: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        activation: Any,
        global_num_experts: int,
        expert_map: Tensor | None,
        a1q_scale: Tensor | None,
        a2_scale: Tensor | None,
        workspace13: Tensor,
        workspace2: Tensor,
        expert_tokens_meta: object,
        apply_router_weight_on_input: bool,
    ) -> None:
        if (own := self.routed(self.layer)) is None:
            self.unpacked(
                *(output, hidden_states, w1, w2, topk_weights, topk_ids, activation, global_num_experts),
                *(expert_map, a1q_scale, a2_scale, workspace13, workspace2, expert_tokens_meta),
                apply_router_weight_on_input,
            )
            return
        own = replace(own, expert_map=expert_map)
        if own.activation and self._lora_context is None and not apply_router_weight_on_input:
            routed.experts(hidden_states, topk_ids, topk_weights, own, output)
            return

        own, routing = routed.plan(topk_ids, replace(own, activation=Activation.NONE))
        up, down = own.products(hidden_states.dtype)
        shapes = (torch.empty(len(w1), each.rows, each.columns, device="meta") for each in (own.up, own.down))
        step = *shapes, topk_weights, topk_ids, expert_map, apply_router_weight_on_input
        adapters = self.biases_and_adapters(*step, with_biases=False)
        projected = mixture.product(hidden_states, up, routing)
        adapters.add_up(projected.unflatten(0, topk_ids.shape), hidden_states)
        activated = projected.new_empty(len(projected), self.adjust_N_for_activation(own.up.rows, activation))
        self.activation(activation, activated, projected)
        factors = None if apply_router_weight_on_input else topk_weights
        parts = mixture.product(activated, down, routing, factors).unflatten(0, topk_ids.shape)
        adapters.add_down(parts, activated)
        self.moe_sum(parts, output)


class GfxFloatExperts(GfxIntegerExperts):
    """Triton has no kernel for these weights with 16-bit activations, so ours take every layer."""

    expects_unquantized_inputs = True
    _supports_activation = staticmethod(TritonExperts._supports_activation)

    @staticmethod
    def executed_activation_key(weight_key: object, activation_key: object) -> None:
        """The activations stay in 16 bits, whatever the checkpoint asks for."""

    @staticmethod
    def is_supported_config(
        cls: type, moe_config: Any, weight_key: object, activation_key: object, activation_format: object
    ) -> Any:
        if moe_config.in_dtype not in DTYPES:
            return False, f"they take float16 or bfloat16, and not {moe_config.in_dtype}"
        if moe_config.hidden_dim % layout.CHUNK:
            return False, f"the hidden size of {moe_config.hidden_dim} is not a multiple of {layout.CHUNK}"
        return TritonWNA16Experts.is_supported_config(
            cls, moe_config, weight_key, activation_key, activation_format
        )

    @classmethod
    def refusal(cls, moe: Any, weight_key: object, activation_key: object) -> str:
        """What to tell the user if vLLM has no kernel either. It is empty where ours can run them."""
        can, reason = cls.is_supported_config(cls, moe, weight_key, activation_key, moe.activation_format)
        return (
            ""
            if can
            else f"vLLM has no kernel for these experts on this GPU, and ours cannot run them: {reason}."
        )

    def can_pack(self, codes: Tensor, scales: Tensor, zeros: Tensor | None) -> bool:
        return True

    def unpacked(self, *step: object) -> None:
        raise RuntimeError(f"This layer's method did not let {type(self).__name__} repack its weights.")


class GfxFp8Experts(GfxFloatExperts):
    def __init__(self, moe_config: object, quant_config: Any, **others: object) -> None:
        """vLLM describes the layer as one with FP8 activations too."""
        unquantized = fp8_w8a16_moe_quant_config(
            quant_config.w1_scale,
            quant_config.w2_scale,
            w1_bias=quant_config.w1_bias,
            w2_bias=quant_config.w2_bias,
            block_shape=quant_config.block_shape,
            gemm1_alpha=quant_config.gemm1_alpha,
            gemm1_beta=quant_config.gemm1_beta,
            gemm1_clamp_limit=quant_config.gemm1_clamp_limit,
        )
        super().__init__(moe_config, unquantized, **others)

    @staticmethod
    def _supports_quant_scheme(weight_key: Any, activation_key: object) -> bool:
        if weight_key is None or weight_key.dtype != torch.float8_e4m3fn or activation_key is not None:
            return False
        rows, columns = weight_key.scale.group_shape
        return min(rows, columns) < 0 or {rows, columns} <= {32, 64, 128}

    def pack(self, codes: Tensor, scales: Tensor, zeros: None) -> Matrix:
        if block := self.quant_config._w1.shape:
            return layout.pack(Format.FP8, codes, scales.float(), group=(block.row, block.col))
        return layout.pack(Format.FP8, codes, scales.float().view(len(codes), -1, 1))  # By expert or by row.


class GfxMxfp4Experts(GfxFloatExperts):
    @staticmethod
    def _supports_quant_scheme(weight_key: object, activation_key: object) -> bool:
        return weight_key == kMxfp4Static and activation_key is None

    @staticmethod
    def prepare_mxfp4_weights(layer: object, *loaded: Any) -> Any:
        """The weights, scales and biases of both products, and then the activations' type."""
        return loaded[:6]

    def pack(self, codes: Tensor, scales: Tensor, zeros: None) -> Matrix:
        return layout.pack(Format.MXFP4, codes, scales.view(torch.uint8), is_paired=True)


class GfxNvfp4Experts(GfxFloatExperts):
    @staticmethod
    def _supports_quant_scheme(weight_key: object, activation_key: object) -> bool:
        return weight_key == kNvfp4Static and activation_key is None

    def stored(self, layer: Any) -> list[tuple[str, Any, Any]]:
        config = self.quant_config
        return [
            ("w13_weight", config.g1_alphas, config.w1_scale),
            ("w2_weight", config.g2_alphas, config.w2_scale),
        ]

    def pack(self, codes: Tensor, scales: Tensor, minors: Tensor) -> Matrix:
        own = scales.float().view(len(codes), -1, 1)  # The gates and the values may each have theirs.
        by_row = own.repeat_interleave(codes.size(1) // own.size(1), dim=1)
        return layout.pack(Format.NVFP4, codes, by_row, minors.view(torch.uint8), is_paired=True)


def for_integers(chosen: type) -> type:
    return GfxIntegerExperts if chosen is TritonWNA16Experts and is_on(choice.INTEGERS) else chosen


def integer_backends(backends: list[Any]) -> list[Any]:
    """Ours stand in for Triton's. They go before vLLM's own for RDNA, which take more launches."""
    if not is_on(choice.INTEGERS):
        return backends
    return sorted(backends, key=lambda backend: backend.name not in ("RDNA3_INT4_INT8", "TRITON"))


def backends() -> dict[str, type]:
    """For the platform's hook, which vLLM asks only about FP8 experts."""
    return {"gfx": GfxFp8Experts} if is_on(choice.FP8) else {}


def fp8_refusal(moe: object, weight_key: object, activation_key: object) -> str:
    return GfxFp8Experts.refusal(moe, weight_key, activation_key) if is_on(choice.FP8) else ""


def for_fp4(moe: Any, weight_key: object, activation_key: object) -> tuple[type | None, str]:
    """Our experts, or else why not."""
    if moe.moe_backend != "auto" or not is_on(choice.MXFP4):
        return None, ""
    ours = GfxMxfp4Experts if weight_key == kMxfp4Static else GfxNvfp4Experts
    refusal = ours.refusal(moe, weight_key, activation_key)
    return None if refusal else ours, refusal
