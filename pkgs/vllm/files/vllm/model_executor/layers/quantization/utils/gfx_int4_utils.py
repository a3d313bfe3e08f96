# SPDX-License-Identifier: Apache-2.0
"""Where the 4-bit kernels of csrc/rocm/gfx_int4.cu apply, and GPTQ's act-order for them."""

import torch
from vllm import envs
from vllm.model_executor.utils import set_weight_attrs
from vllm.platforms import current_platform

# Any gfx103x that runs vLLM at all runs its code for gfx1030.
ARCHITECTURES = ("gfx906", "gfx103")
CHUNK = 32
MAX_ROWS = 65535 * 16
MAX_WEIGHTS = 2**33


def enabled() -> bool:
    # The choice of kernel depends on the batch, and so would the rounding.
    if not current_platform.is_rocm() or envs.VLLM_GFX_STOCK_INT4 or envs.VLLM_BATCH_INVARIANT:
        return False
    from vllm.platforms import rocm

    current_platform.import_kernels()
    return rocm._GCN_ARCH.startswith(ARCHITECTURES) and hasattr(torch.ops._rocm_C, "gfx_int4_gemm")


def can_dequantize(rows: int, columns: int, group_size: int) -> bool:
    fits = 0 < rows <= MAX_ROWS and 0 < rows * columns < MAX_WEIGHTS
    return fits and rows % 8 == 0 and group_size % 8 == 0 and columns % group_size == 0


def can_multiply(rows: int, columns: int, group_size: int) -> bool:
    regular = group_size == columns or group_size.bit_count() == 1
    return can_dequantize(rows, columns, group_size) and group_size % CHUNK == 0 and regular


def add_group_index(layer: torch.nn.Module, inputs: int, local_inputs: int, group_size: int) -> None:
    """Give a layer GPTQ's g_idx, which names each input's group."""
    in_order = torch.arange(inputs, dtype=torch.int32, device="cpu") // group_size
    first_part: list[torch.Tensor] = []

    def load(param: torch.nn.Parameter, loaded: torch.Tensor, shard_id: object = None) -> None:
        index = loaded.to("cpu", torch.int32)
        if not torch.equal(index.sort().values, in_order):
            raise ValueError(f"g_idx does not put {inputs} inputs in groups of {group_size}.")
        if shard_id is not None:
            first_part[:] = first_part or [index]
            if not torch.equal(index, first_part[0]):
                raise ValueError("Projections that vLLM fuses have different act-orders (g_idx).")
        if local_inputs != inputs and not torch.equal(index, in_order):
            raise ValueError(
                "GPTQ act-order (desc_act=True) does not work with tensor parallelism. "
                "Use --pipeline-parallel-size, or a checkpoint without act-order."
            )
        param.data.copy_(index[:local_inputs])

    start = torch.arange(local_inputs, dtype=torch.int32) // group_size
    layer.register_parameter("g_idx", torch.nn.Parameter(start, requires_grad=False))
    set_weight_attrs(layer.g_idx, {"weight_loader": load})


def reorder_inputs(words: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
    """Packed weights [N, K / 8], with their inputs in this order."""
    packed = words.view(torch.uint8)
    values = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1).index_select(1, order)
    return (values[:, 0::2] | values[:, 1::2] << 4).view(torch.int32)
