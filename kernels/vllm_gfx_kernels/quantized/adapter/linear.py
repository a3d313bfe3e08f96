"""Linear layers whose weights are integers (GPTQ, AWQ, compressed-tensors) or FP8."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.kernels.linear.fp8.base import Fp8LinearKernel, Fp8LinearLayerConfig
from vllm.model_executor.kernels.linear.fp8.pytorch import RowWiseTorchFp8LinearKernel
from vllm.model_executor.kernels.linear.mixed_precision.MPLinearKernel import MPLinearKernel
from vllm.model_executor.parameter import permute_param_layout_
from vllm.model_executor.utils import refill_derived, replace_parameter
from vllm.scalar_type import scalar_types

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import gpu, is_on
from vllm_gfx_kernels.quantized import launch
from vllm_gfx_kernels.quantized.adapter import act_order
from vllm_gfx_kernels.quantized.launch import Format

Verdict = tuple[bool, str | None]
DTYPES = (torch.float16, torch.bfloat16)
# By vLLM's type, and whether there are zero points.
INTEGERS = {
    (scalar_types.uint4, True): Format.INT4,
    (scalar_types.uint4b8, False): Format.INT4,
    (scalar_types.uint8b128, False): Format.INT8,
}


def kernels_for(config: object, theirs: list[type]) -> list[type]:
    """The kernels that vLLM's choosers try, in order."""
    if not isinstance(config, Fp8LinearLayerConfig):
        is_ours = hasattr(config, "weight_type") and is_on(choice.INTEGER_LINEAR)
        return [GfxIntegerLinearKernel, *theirs] if is_ours else theirs
    if gpu().family == "rdna":  # An R9700's owner timed it 5 to 24% slower than the one that follows it.
        theirs = sorted(theirs, key=lambda kernel: kernel is RowWiseTorchFp8LinearKernel)
    return [GfxFp8LinearKernel, *theirs] if is_on(choice.FP8) else theirs


def verdict(dtype: torch.dtype, out: torch.dtype | None, rows: int, columns: int, group: int) -> Verdict:
    if dtype not in DTYPES or out not in (None, dtype):
        return False, "its activations and results are both float16 or both bfloat16"
    if not launch.can_expand(rows, columns, group):
        return False, f"{rows} x {columns} weights in groups of {group} are not supported"
    return True, None


def multiplied(x: Tensor, operands: Sequence[object], bias: Tensor | None, has_matrix_unit: bool) -> Tensor:
    out: Tensor = torch.ops.vllm_gfx.quantized_linear(
        x.reshape(-1, x.size(-1)), *operands, bias, has_matrix_unit
    )
    return out.reshape(*x.shape[:-1], out.size(1))


def outputs_first(param: Any, **packing: int) -> Tensor:
    laid_out: Tensor = permute_param_layout_(param, input_dim=1, output_dim=0, **packing).data
    return laid_out.contiguous()


def zeros_as_bytes(param: Any) -> Tensor:
    """From int32 [N / 8, groups] to uint8 [N / 2, groups]."""
    words = outputs_first(param, packed_dim=0)
    return torch.stack([words >> shift & 255 for shift in (0, 8, 16, 24)], dim=1).flatten(0, 1).byte()


class GfxIntegerLinearKernel(MPLinearKernel):  # type: ignore[misc]
    sorts_inputs = True

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, c: Any) -> Verdict:
        if (c.weight_type, c.zero_points) not in INTEGERS:
            return False, f"{c.weight_type} weights are not supported"
        columns, rows = c.partition_weight_shape
        if columns % c.group_size:
            return False, f"{columns} inputs are not a whole number of groups of {c.group_size}"
        return verdict(c.act_type, c.out_type, rows, columns, columns if c.group_size == -1 else c.group_size)

    def process_weights_after_loading(self, layer: Any) -> None:
        self.format = int(INTEGERS[self.config.weight_type, self.config.zero_points])
        columns, size = self.config.partition_weight_shape[0], self.config.group_size
        self.group = columns if size == -1 else size
        index = getattr(layer, "g_idx", None)
        order = refill_derived(
            layer, "input_order", None if index is None else act_order.input_order(index, self.group)
        )

        def weights(param: Any) -> Tensor:
            packed = outputs_first(param, packed_dim=1).view(torch.uint8)
            return packed if order is None else act_order.reordered(packed, order)

        self._transform_param(layer, self.w_q_name, weights)
        self._transform_param(
            layer, self.w_s_name, lambda param: outputs_first(param).to(self.config.act_type)
        )
        if self.config.zero_points:
            self._transform_param(layer, self.w_zp_name, zeros_as_bytes)
        else:
            self._retire_unused_zp(layer)

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if layer.input_order is not None:
            x = x.index_select(-1, layer.input_order)
        return multiplied(x, (*self._get_weight_params(layer), self.format, 1, self.group), bias, False)


class GfxFp8LinearKernel(Fp8LinearKernel):  # type: ignore[misc]
    """The activations keep their 16 bits, whatever the checkpoint would round them to."""

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def executed_activation_key(cls, activation_quant_key: object) -> None:
        return None

    @staticmethod
    def block(config: Any) -> tuple[int, int] | None:
        rows, columns = config.weight_quant_key.scale.group_shape
        return (rows, columns) if min(rows, columns) > 1 else None

    @classmethod
    def can_implement(cls, c: Any) -> Verdict:
        rows, columns = c.weight_shape
        group_rows, group = cls.block(c) or (1, columns)
        shape = c.weight_quant_key.scale.group_shape
        by_row_groups = shape.row == 1 and shape.col > 1
        if (
            c.weight_quant_key.dtype != torch.float8_e4m3fn
            or by_row_groups
            or group_rows not in (1, 4, 8, 16, 32, 64, 128)
        ):
            return False, f"{c.weight_quant_key} is not supported"
        return verdict(c.input_dtype, c.out_dtype, rows, columns, group)

    def process_weights_after_loading(self, layer: Any) -> None:
        """The weights and the scales keep their shapes, since vLLM reads them too, as MLA does."""
        block, (rows, columns) = self.block(self.config), self.config.weight_shape
        self.has_matrix_unit, self.is_transposed = not gpu().lacks_matrix_unit, not block
        self.scale_name = (
            "weight_scale" if getattr(layer, "weight_scale_inv", None) is None else "weight_scale_inv"
        )
        weights, scales = layer.weight.data, getattr(layer, self.scale_name).data.float()
        if block:  # The layer's may have fewer rows than the checkpoint's.
            self.group = tuple(getattr(layer, "weight_block_size", None) or block)
        else:
            self.group = rows // scales.numel(), columns
        replace_parameter(layer, "weight", weights.contiguous() if block else weights.t().contiguous().t())
        replace_parameter(layer, self.scale_name, scales.contiguous())

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:
        weights, scales = layer.weight, getattr(layer, self.scale_name)
        if self.is_transposed:
            weights, scales = weights.t(), scales.view(-1, 1)
        matrix = weights.view(torch.uint8), scales, None, int(Format.FP8)
        return multiplied(x, (*matrix, *self.group), bias, self.has_matrix_unit)

    def apply_scaled_mm(self, **_: object) -> Tensor:
        raise NotImplementedError("This kernel takes no FP8 activations.")
