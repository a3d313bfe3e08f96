"""MoE experts whose weights are integers, FP8 or MXFP4. They are read as vLLM loads them.

vLLM calls experts from inside an opaque operator, so they may branch on shapes. Nothing here reads a
tensor's values, so a captured graph follows each step's routing.
"""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.config import fp8_w8a16_moe_quant_config
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts, TritonWNA16Experts
from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size
from vllm.model_executor.layers.quantization.utils.quant_utils import kMxfp4Static

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.quantized import launch
from vllm_gfx_kernels.quantized.launch import Format, Matrix

# A choice by itself costs about a quarter of the instructions of a tile.
MOST_CHOICES_PER_EXPERT = 4
DTYPES = (torch.float16, torch.bfloat16)


def count(weights: Tensor, expert_map: Tensor | None) -> int:
    """The experts that a token may choose, on any GPU."""
    return len(weights) if expert_map is None else len(expert_map)


def is_prefill(choices: int, weights: Tensor, expert_map: Tensor | None) -> bool:
    return choices > MOST_CHOICES_PER_EXPERT * count(weights, expert_map)


class GfxIntegerExperts(TritonWNA16Experts):  # type: ignore[misc]
    """Triton keeps the shapes that our kernels do not take, and prefill where there is a matrix unit."""

    def matrix(self, weights: Tensor, scales: Tensor, zeros: Tensor | None) -> Matrix:
        kind = Format.INT4 if self.quant_config.use_int4_w4a16 else Format.INT8
        group = weights.size(2) * 8 // kind.bits // scales.size(2)
        return Matrix(weights, scales, zeros, kind, 1, group)

    def matrices(self, w1: Tensor, w2: Tensor) -> tuple[Matrix, Matrix]:
        zeros = self.quant_config.w1_zp, self.quant_config.w2_zp
        return self.matrix(w1, self.w1_scale, zeros[0]), self.matrix(w2, self.w2_scale, zeros[1])

    def leaves_to_triton(self, x: Tensor, matrices: tuple[Matrix, Matrix], in_tiles: bool) -> bool:
        return (in_tiles and not gpu().lacks_matrix_unit) or not all(
            each.can_multiply
            and x.dtype in DTYPES
            and (each.weights.dtype, each.scales.dtype) == (torch.uint8, x.dtype)
            and (each.zeros is None or each.format == Format.INT4)
            for each in matrices
        )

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
        up, down = self.matrices(w1, w2)
        in_tiles = is_prefill(topk_ids.numel(), w1, expert_map)
        if self.leaves_to_triton(hidden_states, (up, down), in_tiles):
            super().apply(
                *(output, hidden_states, w1, w2, topk_weights, topk_ids, activation, global_num_experts),
                *(expert_map, a1q_scale, a2_scale, workspace13, workspace2, expert_tokens_meta),
                apply_router_weight_on_input,
            )
            return

        choices = topk_ids.int().contiguous()
        routing: tuple[Tensor | None, ...]
        converted = launch.in_float16
        if in_tiles:
            operator = torch.ops.vllm_gfx.quantized_grouped_gemm
            if up.format == Format.INT4 and choice.is_asked(choice.INT8_PREFILL):
                operator, converted = torch.ops.vllm_gfx.quantized_grouped_byte_gemm, launch.in_bytes
            routing = moe_align_block_size(choices, launch.TILE_TOKENS, count(w1, expert_map), expert_map)
        else:
            operator = torch.ops.vllm_gfx.quantized_moe_gemm
            routing = (None if expert_map is None else expert_map.int().contiguous(),)

        def product(x: Tensor, matrix: Matrix, bias: Tensor | None, factors: Tensor | None) -> Any:
            bias = None if bias is None else bias.to(x.dtype)
            return operator(*converted(x), *matrix.operands(), bias, choices, factors, *routing)

        step = w1, w2, topk_weights, topk_ids, expert_map, apply_router_weight_on_input
        adapters = self.biases_and_adapters(*step, with_biases=False)
        projected = product(hidden_states, up, self.w1_bias, None)
        adapters.add_up(projected, hidden_states)
        activated = projected.new_empty(choices.numel(), self.adjust_N_for_activation(up.rows, activation))
        self.activation(activation, activated, projected.flatten(0, 1))
        factors = None if apply_router_weight_on_input else topk_weights.float().contiguous()
        parts = product(activated, down, self.w2_bias, factors)
        adapters.add_down(parts, activated)
        self.moe_sum(parts, output)


class GfxFloatExperts(GfxIntegerExperts):
    """Triton has no kernel for these weights with 16-bit activations, so ours take every batch."""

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
        if moe_config.hidden_dim % launch.CHUNK:
            return False, f"the hidden size of {moe_config.hidden_dim} is not a multiple of {launch.CHUNK}"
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

    def leaves_to_triton(self, x: Tensor, matrices: tuple[Matrix, Matrix], in_tiles: bool) -> bool:
        return False

    def workspace_shapes(
        self, M: int, N: int, K: int, *_: object, **__: object
    ) -> tuple[tuple[int, ...], ...]:
        return (0,), (0,), (M, K)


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

    def matrix(self, weights: Tensor, scales: Tensor, zeros: Tensor | None) -> Matrix:
        experts, rows, columns = weights.shape
        if not (group := self.quant_config._w1.shape):  # A scale for each expert, or for each row.
            scales = scales.view(experts, -1, 1)
            group = {1: rows, rows: 1}[scales.size(1)], columns
        return Matrix(weights.view(torch.uint8), scales.float(), None, Format.FP8, *group)


class GfxMxfp4Experts(GfxFloatExperts):
    @staticmethod
    def _supports_quant_scheme(weight_key: object, activation_key: object) -> bool:
        return weight_key == kMxfp4Static and activation_key is None

    @staticmethod
    def prepare_mxfp4_weights(layer: object, *loaded: Any) -> Any:
        """The weights, scales and biases of both products, and then the activations' type."""
        return loaded[:6]

    def matrix(self, weights: Tensor, scales: Tensor, zeros: Tensor | None) -> Matrix:
        return Matrix(
            weights.view(torch.uint8), scales.view(torch.uint8), None, Format.MXFP4, 1, launch.CHUNK
        )


def for_integers(chosen: type) -> type:
    return GfxIntegerExperts if chosen is TritonWNA16Experts and is_on(choice.INTEGER_EXPERTS) else chosen


def backends() -> dict[str, type]:
    """For the platform's hook, which vLLM asks only about FP8 experts."""
    return {"gfx": GfxFp8Experts} if is_on(choice.FP8) else {}


def fp8_refusal(moe: object, weight_key: object, activation_key: object) -> str:
    return GfxFp8Experts.refusal(moe, weight_key, activation_key) if is_on(choice.FP8) else ""


def for_mxfp4(moe: Any, activation_key: object) -> tuple[type | None, str]:
    """Our experts, or else why not."""
    if moe.moe_backend != "auto" or not is_on(choice.MXFP4):
        return None, ""
    refusal = GfxMxfp4Experts.refusal(moe, kMxfp4Static, activation_key)
    return None if refusal else GfxMxfp4Experts, refusal
