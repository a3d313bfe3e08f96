"""A repacked matrix lies in its layer's own parameters, which vLLM may offload, reload or move between GPUs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.utils import replace_parameter

from vllm_gfx_kernels.quantized.layout import Decoder, Matrix

DTYPES = (torch.float16, torch.bfloat16)
# These hand their input to the kernel as it is. Others may scale, rotate or pad it.
DIRECT = (
    "AutoGPTQLinearMethod",
    "AutoAWQMarlinLinearMethod",
    "CompressedTensorsLinearMethod",
    "Fp8LinearMethod",
)


@dataclass(frozen=True)
class Held:
    names: tuple[str, ...]
    decoder: Decoder
    rows: int
    columns: int

    def of(self, layer: Any) -> Matrix:
        minors = getattr(layer, self.names[2]) if len(self.names) > 2 else None
        weights, scales = getattr(layer, self.names[0]), getattr(layer, self.names[1])
        return Matrix(weights, scales, minors, self.decoder, self.rows, self.columns)


def hold(
    layer: Any, matrix: Matrix, weights: str, scales: str | None = None, minors: str | None = None
) -> Held:
    """Each tensor takes the place of the parameter that is named, or else gets a new one."""
    names = (weights, scales or f"{weights}_scales", minors or f"{weights}_minors")
    given = {name: tensor for name, tensor in zip(names, matrix.tensors, strict=True) if tensor is not None}
    for name, tensor in given.items():
        replace_parameter(layer, name, tensor)
    return Held(tuple(given), matrix.decoder, matrix.rows, matrix.columns)


def packed(layer: Any) -> Matrix | None:
    """A linear layer's repacked weights, if all that it does is to multiply by them and add its bias."""
    method, found = layer.quant_method, None
    if hasattr(method, "matrix"):
        found = method.matrix(layer)
    elif type(method).__name__ in DIRECT and hasattr(layer, "held"):
        found = layer.held.of(layer) if getattr(layer, "input_order", None) is None else None
    return found


def name_of(layer: Any, tensor: Tensor | None) -> str | None:
    """That of the layer's parameter which a tensor is a view of."""
    storage = None if tensor is None else tensor.untyped_storage()
    parameters = layer.named_parameters(recurse=False)
    return next((name for name, each in parameters if each.untyped_storage() is storage), None)
