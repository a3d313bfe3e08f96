"""Random weights with which a layer's result shows a wrong kernel. vLLM's dummy ones are zeros, or underflow."""

from functools import cache
from typing import Any

import torch
from gguf import GGMLQuantizationType as Kind
from torch import Tensor
from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader

from vllm_gfx.engine.gguf.layers import Filling
from vllm_gfx.gguf.contents import METHOD, Contents
from vllm_gfx_kernels.gguf.stored import PLAIN, Stored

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


def in_a_gguf_file(role: str, kind: Kind, size: torch.Size) -> Stored:
    """With the upper half of each byte clear, a block's scales are small wherever its type has them."""
    data = torch.randint(16, size, dtype=torch.uint8, device="cpu")
    if kind == Kind.MXFP4:
        data[..., 0] = E8M0_SCALE
    elif kind in PLAIN:
        fill(role, data.flatten(-2).view(PLAIN[kind]).fill_(-1 if role == "ssm_a" else 0))
    return Stored(kind, data)


class Loader(DummyModelLoader):  # type: ignore[misc]
    def load_weights(self, model: Any, model_config: Any) -> None:
        if model_config.quantization == METHOD:
            self.load_gguf(model, model_config)
            return
        super().load_weights(model, model_config)
        for name, parameter in model.named_parameters():
            if not parameter.is_meta:
                fill(name.rpartition(".")[2], parameter.data)

    def load_gguf(self, model: Any, model_config: Any) -> None:
        """Layers that are alike read the same tensors, so that the host need not hold a whole file."""
        contents, made = Contents.of(model_config.hf_config.quantization_config), cache(in_a_gguf_file)
        files = {
            name: torch.empty(each.size, dtype=torch.uint8, device="meta")
            for name, each in contents.files.items()
        }
        filling = Filling(model, model_config, contents, files)
        for name, each in filling.stored.items():
            filling.stored[name] = made(name.rpartition(".")[2], each.kind, each.data.shape)
        filling.run()


def register() -> None:
    """Call it once vLLM has loaded its plugins. Our platform gives a GGUF model the loader of that name."""
    for name in (FORMAT, METHOD):
        register_model_loader(name)(Loader)
