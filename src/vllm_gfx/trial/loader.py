"""vLLM's loader, fed with empty tensors that have the names, types and shapes of the checkpoint's."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import _TYPES
from vllm.config import LoadConfig
from vllm.model_executor.model_loader import DefaultModelLoader, DummyModelLoader, register_model_loader

from vllm_gfx.engine.gguf import loader as gguf
from vllm_gfx.gguf.contents import METHOD, Contents
from vllm_gfx.trial import faults, headers
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu

FORMATS = ("auto", "hf", "safetensors", "mistral")
EXPERT = re.compile(r"(?<=\.experts\.)\d+(?=\.)")
WHAT = "the names and shapes of the weights"


def described(files: list[str]) -> Iterator[tuple[str, torch.Tensor]]:
    """A large model has 100,000 tensors of experts. Where all have a tensor alike, the first stands for them."""
    entries = {name: each for file in sorted(files) for name, each in headers.tensors(Path(file)).items()}
    kinds = {name: (EXPERT.sub("0", name), each["dtype"], *each["shape"]) for name, each in entries.items()}
    counts = Counter(kinds.values())
    experts = max(counts.values(), default=0)
    for name, entry in entries.items():
        if name == kinds[name][0] or counts[kinds[name]] < experts:
            tensor = torch.empty(entry["shape"], dtype=_TYPES[entry["dtype"]], device="cpu")
            yield name, tensor.fill_(1) if "scale" in name else tensor


def load_and_count_experts(model: Any, load: Any, tensors: Any) -> Any:
    """vllm_gfx.engine.weights would otherwise miss the experts for which the first one stands."""
    loaded = load(tensors)
    for layer in model.modules():
        for parts in vars(layer).get("supplied_experts", {}).values():
            parts.update({part: set(range(layer.local_num_experts)) for part in parts if parts[part] == {0}})
    return loaded


def install(gpu: FakeGpu, unchecked: list[str]) -> None:
    """Where the headers cannot be used, the weights are vLLM's dummy ones, and `unchecked` says so."""

    class Loader(DefaultModelLoader):  # type: ignore[misc]
        def _get_weights_iterator(self, source: Any) -> Iterator[tuple[str, torch.Tensor]]:
            place = source.model_or_path, source.subfolder, source.revision
            files = self._prepare_weights(*place, False, source.allow_patterns_overrides)[1]
            return ((source.prefix + name, tensor) for name, tensor in described(files))

        def load_weights(self, model: Any, model_config: Any) -> None:
            count = sum(len(headers.tensors(file)) for file in Path(model_config.model).glob("*.safetensors"))
            why = "there are no safetensors files with all of them"
            if count > model_config.get_total_num_hidden_layers():
                model.load_weights = partial(load_and_count_experts, model, model.load_weights)
                try:
                    return super().load_weights(model, model_config)  # type: ignore[no-any-return]
                except Exception as error:
                    if faults.is_refusal(error, gpu.memory.readers):
                        raise
                    why = f"the fake GPU cannot load them ({faults.reason(error)})"
            unchecked.append(f"{WHAT}, since {why}")
            DummyModelLoader(LoadConfig(load_format="dummy")).load_weights(model, model_config)

    class GgufLoader(gguf.Loader):
        def mapped(self, contents: Contents, name: str, model_config: Any) -> torch.Tensor:
            return torch.empty(contents.files[name].size, dtype=torch.uint8, device="cpu")

    register_model_loader(METHOD)(GgufLoader)
    for name in FORMATS:
        register_model_loader(name)(Loader)
