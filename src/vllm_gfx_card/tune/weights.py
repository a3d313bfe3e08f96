"""Random weights with which a layer's result shows a wrong kernel. vLLM's dummy ones are zeros, or underflow."""

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader

FORMAT = "vllm-gfx-random"
SCALE, E8M0_SCALE = 1e-3, 120
"""With these, no format's result overflows or vanishes in float16."""
PACKED = ("qweight", "qzeros", "weight_packed", "zero_point")


def fill(name: str, tensor: Tensor) -> None:
    """What this leaves alone keeps vLLM's dummy value, as random bytes and FP8 codes do."""
    if "scale" in name and tensor.dtype == torch.uint8:
        tensor.fill_(E8M0_SCALE)
    elif tensor.dtype == torch.int32 and name.endswith(PACKED):
        tensor.random_(-(2**31), 2**31)
    elif not tensor.is_floating_point() or tensor.element_size() == 1:
        return
    elif name.endswith(("scales", "weight_scale", "weight_scale_inv", "weight_scale_2")):
        tensor.uniform_(SCALE / 2, SCALE)
    elif tensor.dim() > 1 and "bias" not in name:
        tensor.normal_(std=tensor.size(-1) ** -0.5)
    elif name.endswith("weight"):
        tensor.fill_(1)
    elif "scale" in name:
        tensor.fill_(0.05)


@register_model_loader(FORMAT)
class Loader(DummyModelLoader):  # type: ignore[misc]
    def load_weights(self, model: Any, model_config: Any) -> None:
        super().load_weights(model, model_config)
        for name, parameter in model.named_parameters():
            if not parameter.is_meta:
                fill(name.rpartition(".")[2], parameter.data)
