"""Made-up 4-bit matrices: in float64, as our kernels take them, and as checkpoints store them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

NO_ZERO_POINT = 8
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)  # The output that each nibble of a word belongs to, from the lowest.


def packed(values: torch.Tensor, order: tuple[int, ...] = tuple(range(8))) -> torch.Tensor:
    """Eight values along the last dimension in each int32."""
    nibbles: torch.Tensor = values.unflatten(-1, (-1, 8)).long()[..., order]
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).int()


@dataclass(frozen=True)
class Matrix:
    """Outputs come before inputs, and a stack of experts before both."""

    values: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor | None
    group_of_input: torch.Tensor

    @property
    def all_zeros(self) -> torch.Tensor:
        return torch.full(self.scales.shape, NO_ZERO_POINT) if self.zeros is None else self.zeros

    def exact(self) -> torch.Tensor:
        zeros, scales = (each.double()[..., self.group_of_input] for each in (self.all_zeros, self.scales))
        return (self.values - zeros) * scales

    def operands(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """The weights, scales and zeros of csrc/rocm/gfx_int4_kernels.cuh."""
        zeros = None if self.zeros is None else self.zeros[..., 0::2, :] | self.zeros[..., 1::2, :] << 4
        return self.values[..., 0::2] | self.values[..., 1::2] << 4, self.scales, zeros


def matrix(*shape: int, group: int, zeros: bool, seed: int = 0, order_seed: int | None = None) -> Matrix:
    """It takes activations of about 1 to results of about 1. `order_seed` scatters each group's inputs."""
    generator, inputs = torch.Generator().manual_seed(seed), shape[-1]
    group = inputs if group == -1 else group
    by_group = (*shape[:-1], inputs // group)
    order = torch.arange(inputs)
    if order_seed is not None:
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(order_seed))
    return Matrix(
        torch.randint(16, shape, generator=generator, dtype=torch.uint8),
        ((0.5 + torch.rand(by_group, generator=generator)) / (6 * inputs**0.5)).half(),
        torch.randint(16, by_group, generator=generator, dtype=torch.uint8) if zeros else None,
        order // group,
    )


@dataclass(frozen=True)
class Format:
    method: Literal["gptq", "awq", "compressed-tensors"]
    group: int
    zeros: bool = False
    act_order: bool = False
    """For compressed-tensors this is its static kind, which leaves the inputs in their places."""

    def __str__(self) -> str:
        group = "channel" if self.group == -1 else f"g{self.group}"
        return "-".join([self.method, group, *["zeros"] * self.zeros, *["act_order"] * self.act_order])

    def config(self) -> dict[str, Any]:
        """config.json's quantization_config."""
        common = {"quant_method": self.method, "bits": 4, "group_size": self.group}
        if self.method == "gptq":
            return {**common, "sym": not self.zeros, "desc_act": self.act_order}
        if self.method == "awq":
            return {**common, "zero_point": True, "version": "gemm"}
        weights = {"num_bits": 4, "type": "int", "symmetric": not self.zeros, "strategy": "channel"}
        if self.group != -1:
            weights |= {"strategy": "group", "group_size": self.group}
        if self.act_order:
            weights["actorder"] = "weight"
        return {
            "quant_method": self.method,
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "ignore": ["lm_head", "re:.*mlp.gate$"],
        }

    def tensors(self, matrix: Matrix) -> dict[str, torch.Tensor]:
        values, scales, zeros = matrix.values, matrix.scales, matrix.all_zeros
        if self.method == "gptq":  # It stores each zero point less one.
            index = matrix.group_of_input.int()
            stored = {"qweight": packed(values).T, "qzeros": packed((zeros.T - 1) % 16), "g_idx": index}
            stored["scales"] = scales.T
        elif self.method == "awq":
            stored = {"qweight": packed(values.T, AWQ_ORDER), "qzeros": packed(zeros.T, AWQ_ORDER)}
            stored["scales"] = scales.T
        else:
            stored = {"weight_packed": packed(values), "weight_scale": scales}
            stored["weight_shape"] = torch.tensor(values.shape)
            if self.zeros:
                stored["weight_zero_point"] = packed(zeros.T).T
        return {name: tensor.contiguous() for name, tensor in stored.items()}
