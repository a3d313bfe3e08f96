"""Synthetic 4-bit and 8-bit matrices: in float64, as our kernels take them, and as checkpoints store them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from vllm_gfx_kernels.quantized import layout
from vllm_gfx_kernels.quantized.layout import Format as Kind

AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)  # The output that each nibble of a word belongs to, from the lowest.
E2M1 = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
TYPICAL_SIZE = {Kind.INT4: 6, Kind.INT8: 80, Kind.FP8: 100, Kind.MXFP4: 3, Kind.NVFP4: 3}
NVFP4_DIVISOR = 3000.0
"""Of a whole matrix. compressed-tensors stores it so, and fused matrices have the same."""


def packed(values: torch.Tensor, bits: int, order: tuple[int, ...] | None = None) -> torch.Tensor:
    """Values along the last dimension, in int32."""
    parts = values.unflatten(-1, (-1, 32 // bits)).long()
    parts = parts[..., order] if order else parts
    return torch.sum(parts << torch.arange(0, 32, bits), dim=-1).int()


@dataclass(frozen=True)
class Matrix:
    """Outputs come before inputs, and a stack of experts before both. `values` has each weight's bits."""

    values: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor | None
    group_of_input: torch.Tensor
    kind: Kind = Kind.INT4
    group_rows: int = 1

    @property
    def all_zeros(self) -> torch.Tensor:
        return torch.full(self.scales.shape, 2 ** (self.kind.bits - 1)) if self.zeros is None else self.zeros

    def exact(self) -> torch.Tensor:
        rows = torch.arange(self.values.size(-2)) // self.group_rows
        scales = self.scales.double()[..., rows, :][..., self.group_of_input]
        if self.kind == Kind.FP8:
            return self.values.view(torch.float8_e4m3fn).double() * scales
        if self.kind == Kind.MXFP4:
            return E2M1.double()[self.values.long()] * torch.exp2(scales - 127)
        if self.kind == Kind.NVFP4:
            return E2M1.double()[self.values.long()] * scales / NVFP4_DIVISOR
        return (self.values - self.all_zeros.double()[..., self.group_of_input]) * scales

    def on(self, device: str = "cpu") -> layout.Matrix:
        codes, scales = self.values.to(device), self.scales.to(device)
        zeros = None if self.zeros is None else self.zeros.to(device)
        if self.kind == Kind.NVFP4:
            by_row = torch.full((*codes.shape[:-1], 1), 1 / NVFP4_DIVISOR, device=device)
            return layout.pack(self.kind, codes, by_row, scales.view(torch.uint8))
        group = self.group_rows, int((self.group_of_input == 0).sum())
        return layout.pack(self.kind, codes, scales, zeros, group=group)


def matrix(
    *shape: int,
    group: int,
    zeros: bool = False,
    kind: Kind = Kind.INT4,
    dtype: torch.dtype = torch.float16,
    seed: int = 0,
    order_seed: int | None = None,
) -> Matrix:
    """It takes activations of about 1 to results of about 1. `order_seed` scatters each group's inputs.

    FP8's groups are square blocks.
    """
    generator, (*stack, rows, inputs) = torch.Generator().manual_seed(seed), shape
    group_rows = group if kind == Kind.FP8 and group != -1 else 1
    group = inputs if group == -1 else group
    by_group = (*stack, -(-rows // group_rows), -(-inputs // group))
    order = torch.arange(inputs)
    if order_seed is not None:
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(order_seed))
    values = torch.randint(2**kind.bits, shape, generator=generator, dtype=torch.uint8)
    scales = (0.5 + torch.rand(by_group, generator=generator)) / (TYPICAL_SIZE[kind] * inputs**0.5)
    if kind == Kind.FP8:
        values[values & 127 == 127] -= 1  # Those are NaN.
    elif kind == Kind.NVFP4:
        scales = (scales * NVFP4_DIVISOR).to(torch.float8_e4m3fn)
    else:
        scales = (scales.log2().round() + 127).byte() if kind == Kind.MXFP4 else scales.to(dtype)
    points = torch.randint(16, by_group, generator=generator, dtype=torch.uint8) if zeros else None
    return Matrix(values, scales, points, order // group, kind, group_rows)


@dataclass(frozen=True)
class Format:
    method: Literal["gptq", "awq", "compressed-tensors", "fp8", "mxfp4"]
    group: int
    zeros: bool = False
    act_order: bool = False
    """For compressed-tensors this is its static kind, which leaves the inputs in their places."""
    kind: Kind = Kind.INT4

    def __str__(self) -> str:
        group = "channel" if self.group == -1 else f"g{self.group}"
        kind = [] if self.kind.name.lower() in (self.method, "int4") else [self.kind.name.lower()]
        return "-".join([self.method, *kind, group, *["zeros"] * self.zeros, *["act_order"] * self.act_order])

    def config(self) -> dict[str, Any]:
        """config.json's quantization_config."""
        common = {"quant_method": self.method, "bits": self.kind.bits, "group_size": self.group}
        if self.method == "gptq":
            return {**common, "sym": not self.zeros, "desc_act": self.act_order}
        if self.method == "awq":
            return {**common, "zero_point": True, "version": "gemm"}
        if self.method == "fp8":
            routers = [f"model.layers.{layer}.mlp.gate" for layer in range(2)]
            blocks = {"weight_block_size": [self.group] * 2, "modules_to_not_convert": ["lm_head", *routers]}
            return {"quant_method": "fp8", "activation_scheme": "dynamic", **blocks}
        if self.method == "mxfp4":
            return {"quant_method": "mxfp4"}
        weights = {
            "num_bits": self.kind.bits,
            "type": "int",
            "symmetric": not self.zeros,
            "strategy": "channel",
        }
        scheme, packing = {"targets": ["Linear"], "weights": weights}, "pack-quantized"
        if self.kind == Kind.FP8:
            weights["type"], packing = "float", "float-quantized"
            scheme["input_activations"] = weights | {"strategy": "token", "dynamic": True}
        elif self.kind in (Kind.MXFP4, Kind.NVFP4):
            strategy = "group" if self.kind == Kind.MXFP4 else "tensor_group"
            weights |= {"type": "float", "strategy": strategy, "group_size": self.group}
            packing = f"{self.kind.name.lower()}-pack-quantized"
        elif self.group != -1:
            weights |= {"strategy": "group", "group_size": self.group}
        if self.act_order:
            weights["actorder"] = "weight"
        return {
            "quant_method": self.method,
            "format": packing,
            "config_groups": {"group_0": scheme},
            "ignore": ["lm_head", "re:.*mlp.gate$"],
        }

    def tensors(self, matrix: Matrix) -> dict[str, torch.Tensor]:
        values, scales, zeros, bits = matrix.values, matrix.scales, matrix.all_zeros, self.kind.bits
        if self.kind == Kind.FP8:
            name = "weight_scale_inv" if self.method == "fp8" else "weight_scale"
            stored = {"weight": values.view(torch.float8_e4m3fn), name: scales}
        elif self.method == "mxfp4":
            stored = {
                "blocks": packed(values, bits).view(torch.uint8).unflatten(-1, (-1, 16)),
                "scales": scales,
            }
        elif self.kind in (Kind.MXFP4, Kind.NVFP4):
            stored = {"weight_packed": packed(values, bits).view(torch.uint8), "weight_scale": scales}
            if self.kind == Kind.NVFP4:
                stored["weight_global_scale"] = torch.tensor([NVFP4_DIVISOR])
        elif self.method == "gptq":  # It stores each zero point less one.
            stored = {"qweight": packed(values, bits).T, "qzeros": packed((zeros.T - 1) % 2**bits, bits)}
            stored |= {"scales": scales.T, "g_idx": matrix.group_of_input.int()}
        elif self.method == "awq":
            stored = {
                "qweight": packed(values.T, bits, AWQ_ORDER),
                "qzeros": packed(zeros.T, bits, AWQ_ORDER),
            }
            stored["scales"] = scales.T
        else:
            stored = {"weight_packed": packed(values, bits), "weight_scale": scales}
            stored["weight_shape"] = torch.tensor(values.shape)
            if self.zeros:
                stored["weight_zero_point"] = packed(zeros.T, bits).T
        return {name: tensor.contiguous() for name, tensor in stored.items()}


GPTQ, AWQ = Format("gptq", 128), Format("awq", 128, zeros=True)
W8A16 = Format("compressed-tensors", 128, kind=Kind.INT8)
FP8_BLOCKS, FP8_CHANNELS = Format("fp8", 128, kind=Kind.FP8), Format("compressed-tensors", -1, kind=Kind.FP8)
MXFP4 = Format("mxfp4", 32, kind=Kind.MXFP4)
DENSE_MXFP4 = Format("compressed-tensors", 32, kind=Kind.MXFP4)
NVFP4 = Format("compressed-tensors", 16, kind=Kind.NVFP4)
