"""Our entries in vLLM's tables of quantisation methods and of loaders."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy
import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.model_loader import BaseModelLoader, get_model_loader, register_model_loader

from vllm_gfx.gguf.contents import METHOD, Contents


class Config(QuantizationConfig):  # type: ignore[misc]
    def __init__(self, contents: Contents) -> None:
        super().__init__()
        self.contents = contents

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(Contents.of(config))

    @classmethod
    def get_name(cls) -> str:
        return METHOD

    @classmethod
    def get_supported_act_dtypes(cls) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        from vllm_gfx.engine.gguf import layers

        return layers.method_for(
            layer, prefix, self.contents, get_current_vllm_config().model_config.hf_text_config
        )


class Loader(BaseModelLoader):  # type: ignore[misc]
    def mapped(self, contents: Contents, name: str, model_config: Any) -> Tensor:
        """A file's bytes."""
        path = contents.fetch(name, self.load_config.download_dir, model_config.hf_token)
        if path.stat().st_size != contents.files[name].size:
            raise ValueError(f"{path} has changed since `vllm-gfx serve` read it. Start that again.")
        with warnings.catch_warnings(action="ignore"):  # torch has no tensors that are only for reading.
            return torch.from_numpy(numpy.memmap(path, mode="r"))

    def download_model(self, model_config: Any) -> None:
        contents = Contents.of(model_config.hf_config.quantization_config)
        for name in contents.files:
            self.mapped(contents, name, model_config)

    def load_weights(self, model: Any, model_config: Any) -> None:
        from vllm_gfx.engine.gguf import layers

        if model_config.quantization != METHOD:  # A draft model gets its target's loader.
            get_model_loader(replace(self.load_config, load_format="auto")).load_weights(model, model_config)
            return
        contents = Contents.of(model_config.hf_config.quantization_config)
        files = {name: self.mapped(contents, name, model_config) for name in contents.files}
        layers.Filling(model, model_config, contents, files).run()


def register() -> None:
    register_quantization_config(METHOD)(Config)
    register_model_loader(METHOD)(Loader)
