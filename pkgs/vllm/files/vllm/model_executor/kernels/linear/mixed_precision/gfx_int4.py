# SPDX-License-Identifier: Apache-2.0
"""4-bit linear layers on gfx906 and gfx1030, summed in fp32 at every batch size.

A few tokens are multiplied by the packed weights. For more, the weights are expanded to fp16 for
rocBLAS. csrc/rocm/gfx_int4_kernels.cuh describes the layout.
"""

import torch
from vllm import envs
from vllm.logger import init_logger
from vllm.model_executor.layers.quantization.utils import gfx_int4_utils
from vllm.model_executor.parameter import BasevLLMParameter, permute_param_layout_
from vllm.scalar_type import scalar_types
from vllm.utils.torch_utils import direct_register_custom_op

from .MPLinearKernel import MPLinearKernel, MPLinearLayerConfig

logger = init_logger(__name__)

# Expanding moves nine times the packed bytes. The kernel reads them once for every four tokens.
MAX_PACKED_TOKENS = 32
MAX_EXPANDED_BYTES = 128 * 2**20


def gfx_int4_linear(
    x: torch.Tensor,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    (tokens, columns), (rows, groups) = x.shape, scales.shape
    x, weights = x.contiguous(), words.view(torch.uint8)
    if tokens <= MAX_PACKED_TOKENS and gfx_int4_utils.can_multiply(rows, columns, columns // groups):
        return torch.ops._rocm_C.gfx_int4_gemm(x, weights, scales, zeros, bias)
    out = x.new_empty(tokens, rows)
    step = max(1, MAX_EXPANDED_BYTES // (columns * x.element_size() * 128)) * 128
    for start in range(0, rows, step):
        part = slice(start, start + step)
        part_zeros = None if zeros is None else zeros[start // 2 : (start + step) // 2]
        expanded = torch.ops._rocm_C.gfx_int4_dequantize(weights[part], scales[part], part_zeros)
        torch.mm(x, expanded.T, out=out[:, part])
        del expanded
    return out if bias is None else out.add_(bias)


def gfx_int4_linear_fake(
    x: torch.Tensor,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    return x.new_empty(x.size(0), words.size(0))


direct_register_custom_op("gfx_int4_linear", gfx_int4_linear, fake_impl=gfx_int4_linear_fake)


def outputs_first(param: BasevLLMParameter, **packing: int) -> torch.Tensor:
    return permute_param_layout_(param, input_dim=1, output_dim=0, **packing).data.contiguous()


def zeros_as_bytes(param: BasevLLMParameter) -> torch.Tensor:
    """From int32 [N / 8, groups] to uint8 [N / 2, groups]."""
    words = outputs_first(param, packed_dim=0)
    return torch.stack([words >> shift & 255 for shift in (0, 8, 16, 24)], dim=1).flatten(0, 1).byte()


class GfxInt4LinearKernel(MPLinearKernel):
    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, c: MPLinearLayerConfig) -> tuple[bool, str | None]:
        if not gfx_int4_utils.enabled():
            return False, "it is for gfx906 and gfx1030, without VLLM_GFX_STOCK_INT4 or VLLM_BATCH_INVARIANT"
        if c.weight_type != (scalar_types.uint4 if c.zero_points else scalar_types.uint4b8):
            return False, f"{c.weight_type} weights are not supported"
        if c.act_type != torch.float16 or c.out_type not in (None, torch.float16):
            return False, "only float16 activations are supported"
        columns, rows = c.partition_weight_shape
        if not gfx_int4_utils.can_dequantize(rows, columns, columns if c.group_size == -1 else c.group_size):
            return False, f"{rows} x {columns} weights in groups of {c.group_size} are not supported"
        return True, None

    @classmethod
    def for_awq(cls, layer: torch.nn.Module) -> "GfxInt4LinearKernel | None":
        """The kernel for a layer that still has AWQ's own layout, if it can take it."""
        columns, (groups, rows) = layer.qweight.size(0), layer.scales.shape
        shape = columns, rows
        config = MPLinearLayerConfig(
            shape, shape, scalar_types.uint4, layer.scales.dtype, columns // groups, zero_points=True
        )
        if cls.__name__ in envs.VLLM_DISABLED_KERNELS or not cls.can_implement(config)[0]:
            return None
        logger.info_once("Using %s for AutoAWQLinearMethod", cls.__name__)
        return cls(config, "qweight", "scales", "qzeros")

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        # With act-order, sort the inputs by group. Each call sorts the activations likewise.
        index = getattr(layer, "g_idx", None)
        order = None if index is None or bool((index.diff() >= 0).all()) else index.argsort(stable=True)
        layer.register_buffer("input_order", order, persistent=False)

        def words(param: BasevLLMParameter) -> torch.Tensor:
            packed = outputs_first(param, packed_dim=1)
            return packed if order is None else gfx_int4_utils.reorder_inputs(packed, order)

        self._transform_param(layer, self.w_q_name, words)
        self._transform_param(layer, self.w_s_name, lambda param: outputs_first(param).half())
        if self.config.zero_points:
            self._transform_param(layer, self.w_zp_name, zeros_as_bytes)

    def apply_weights(
        self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        words, scales, zeros = self._get_weight_params(layer)
        flat = x.reshape(-1, x.size(-1))
        if layer.input_order is not None:
            flat = flat.index_select(1, layer.input_order)
        out = torch.ops.vllm.gfx_int4_linear(
            flat, words, scales, zeros if self.config.zero_points else None, bias
        )
        return out.reshape(*x.shape[:-1], words.size(0))
