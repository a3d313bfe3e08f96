"""CPU tensors as the interpreter's buffers."""

import torch

from dev.interpreter.memory import Array


def buffer(tensor: torch.Tensor) -> Array:
    """An array of the same shape on the same memory. NumPy has no bf16 or fp8, so it holds integers."""
    integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(integers[tensor.element_size()]).numpy()
