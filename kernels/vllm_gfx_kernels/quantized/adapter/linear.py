"""Linear layers whose weights are integers (GPTQ, AWQ, compressed-tensors), FP8, MXFP4 or NVFP4."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.kernels.linear.fp8.base import Fp8LinearKernel, Fp8LinearLayerConfig
from vllm.model_executor.kernels.linear.fp8.pytorch import RowWiseTorchFp8LinearKernel
from vllm.model_executor.kernels.linear.mixed_precision.MPLinearKernel import MPLinearKernel, _shallow_copy
from vllm.model_executor.kernels.linear.mxfp4.base import MxFp4LinearKernel, MxFp4LinearLayerConfig
from vllm.model_executor.kernels.linear.nvfp4.base import NvFp4LinearKernel, NvFp4LinearLayerConfig
from vllm.model_executor.parameter import permute_param_layout_
from vllm.model_executor.utils import refill_derived
from vllm.scalar_type import scalar_types

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.quantized import launch, layout
from vllm_gfx_kernels.quantized.adapter import act_order
from vllm_gfx_kernels.quantized.adapter.held import DTYPES, hold
from vllm_gfx_kernels.quantized.layout import Format

Verdict = tuple[bool, str | None]
# By vLLM's type, and whether there are zero points.
INTEGERS = {
    (scalar_types.uint4, True): Format.INT4,
    (scalar_types.uint4b8, False): Format.INT4,
    (scalar_types.uint8b128, False): Format.INT8,
}


def kernels_for(config: object, theirs: list[type]) -> list[type]:
    """The kernels that vLLM's choosers try, in order."""
    if isinstance(config, Fp8LinearLayerConfig) and gpu().family == "rdna":
        # An R9700's owner timed it 5 to 24% slower than the one that follows it.
        theirs = sorted(theirs, key=lambda kernel: kernel is RowWiseTorchFp8LinearKernel)
    ours = (
        (isinstance(config, Fp8LinearLayerConfig), choice.FP8, GfxFp8LinearKernel),
        (isinstance(config, MxFp4LinearLayerConfig), choice.MXFP4, GfxMxfp4LinearKernel),
        (isinstance(config, NvFp4LinearLayerConfig), choice.MXFP4, GfxNvfp4LinearKernel),
        (hasattr(config, "weight_type"), choice.INTEGERS, GfxIntegerLinearKernel),
    )
    return [*(kernel for fits, tuned, kernel in ours if fits and is_on(tuned)), *theirs]


def takes(dtype: torch.dtype, out: torch.dtype | None = None) -> Verdict:
    if dtype not in DTYPES or out not in (None, dtype):
        return False, "its activations and results are both float16 or both bfloat16"
    return True, None


def can_pack(format: Format, rows: int, columns: int, group: int) -> Verdict:
    if not layout.can_pack(format, rows, columns, group):
        return False, f"{rows} x {columns} weights in groups of {group} are not supported"
    return True, None


def outputs_first(param: Any, **packing: int) -> Tensor:
    laid_out: Tensor = permute_param_layout_(_shallow_copy(param), input_dim=1, output_dim=0, **packing).data
    return laid_out


class Repacked:
    """The activations keep their 16 bits, whatever the checkpoint would round them to, except with --fast."""

    def __init__(self, *given: object, **named: object) -> None:
        super().__init__(*given, **named)
        self.rounds = choice.is_set(choice.FAST)

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def executed_activation_key(cls, activation_quant_key: object) -> None:
        return None

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return launch.linear(x, layer.held.of(layer), bias, self.rounds)


class GfxIntegerLinearKernel(Repacked, MPLinearKernel):  # type: ignore[misc]
    sorts_inputs = True

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, c: Any) -> Verdict:
        if not (format := INTEGERS.get((c.weight_type, c.zero_points))):
            return False, f"{c.weight_type} weights are not supported"
        columns, rows = c.partition_weight_shape
        if columns % c.group_size:
            return False, f"{columns} inputs are not a whole number of groups of {c.group_size}"
        typed = takes(c.act_type, c.out_type)
        return (
            can_pack(format, rows, columns, columns if c.group_size == -1 else c.group_size)
            if typed[0]
            else typed
        )

    def process_weights_after_loading(self, layer: Any) -> None:
        config, (weights, scales, zeros) = self.config, self._get_weight_params(layer)
        format, index = INTEGERS[config.weight_type, config.zero_points], getattr(layer, "g_idx", None)
        order = None if index is None else act_order.input_order(index, config.group_size)
        codes = outputs_first(weights, packed_dim=1).contiguous().view(torch.uint8)
        if refill_derived(layer, "input_order", order) is not None:
            codes = act_order.reordered(codes, layer.input_order)
        if config.zero_points:
            zeros = layout.nibbles(outputs_first(zeros, packed_dim=0).T.contiguous().view(torch.uint8)).T
        else:
            zeros = None
            self._retire_unused_zp(layer)
        scales = outputs_first(scales).to(config.act_type)
        matrix = layout.pack(format, codes, scales, zeros, is_paired=format == Format.INT4)
        layer.held = hold(layer, matrix, self.w_q_name, self.w_s_name, self.w_zp_name)

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if layer.input_order is not None:
            x = x.index_select(-1, layer.input_order)
        return super().apply_weights(layer, x, bias)


class GfxFp8LinearKernel(Repacked, Fp8LinearKernel):  # type: ignore[misc]
    @staticmethod
    def block(config: Any) -> tuple[int, int] | None:
        rows, columns = config.weight_quant_key.scale.group_shape
        return (rows, columns) if min(rows, columns) > 1 else None

    @classmethod
    def can_implement(cls, c: Any) -> Verdict:
        (rows, columns), shape = c.weight_shape, c.weight_quant_key.scale.group_shape
        if c.weight_quant_key.dtype != torch.float8_e4m3fn or (shape.row == 1 and shape.col > 1):
            return False, f"{c.weight_quant_key} is not supported"
        typed = takes(c.input_dtype, c.out_dtype)
        return can_pack(Format.FP8, rows, columns, (cls.block(c) or (1, columns))[1]) if typed[0] else typed

    def process_weights_after_loading(self, layer: Any) -> None:
        name = "weight_scale" if getattr(layer, "weight_scale_inv", None) is None else "weight_scale_inv"
        codes, scales = layer.weight.data.view(torch.uint8), getattr(layer, name).data.float()
        if block := self.block(self.config):  # The layer's may have fewer rows than the checkpoint's.
            rows, columns = getattr(layer, "weight_block_size", None) or block
            matrix = layout.pack(Format.FP8, codes, scales, group=(rows, columns))
        else:
            matrix = layout.pack(Format.FP8, codes.T, scales.reshape(-1, 1))
        # DeepSeek V4 multiplies by such a layer's weights itself, so they stay as they were loaded.
        names = ("repacked",) if hasattr(layer, "is_bmm") else ("weight", name)
        layer.held = hold(layer, matrix, *names)

    def apply_scaled_mm(self, **_: object) -> Tensor:
        raise NotImplementedError("This kernel takes no FP8 activations.")


class Fp4(Repacked):
    @classmethod
    def can_implement(cls, config: object) -> Verdict:
        """vLLM builds a model with its type as torch's default."""
        return takes(torch.get_default_dtype())


class GfxMxfp4LinearKernel(Fp4, MxFp4LinearKernel):  # type: ignore[misc]
    def process_weights_after_loading(self, layer: Any) -> None:
        codes, scales = layer.weight.data.view(torch.uint8), layer.weight_scale.data.view(torch.uint8)
        matrix = layout.pack(Format.MXFP4, codes, scales, is_paired=True)
        layer.held = hold(layer, matrix, "weight", "weight_scale")


class GfxNvfp4LinearKernel(Fp4, NvFp4LinearKernel):  # type: ignore[misc]
    def process_weights_after_loading(self, layer: Any) -> None:
        codes, minors = layer.weight.data.view(torch.uint8), layer.weight_scale.data.view(torch.uint8)
        # vLLM's own kernels take one scale for all of the matrices that a layer fuses.
        own = getattr(layer, "weight_scale_2", layer.weight_global_scale).data.float().flatten()
        widths = layer.logical_widths if len(own) > 1 else [len(codes)]
        scales = torch.cat([each.expand(rows, 1) for each, rows in zip(own, widths, strict=True)])
        matrix = layout.pack(Format.NVFP4, codes, scales, minors, is_paired=True)
        layer.held = hold(layer, matrix, "weight", minors="weight_scale")
