"""Where a model's tensors lie. It is the `quantization_config` of the folder that stands for the files."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from vllm_gfx.gguf.header import Tensor

METHOD = "gguf"


@dataclass(frozen=True)
class File:
    size: int
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class Contents:
    architecture: str
    files: Mapping[str, File]
    """By their paths, or by their names in the repository."""
    projector: str | None = None
    repository: str | None = None
    commit: str | None = None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: each for file in self.files.values() for name, each in file.tensors.items()}

    def as_config(self) -> dict[str, Any]:
        files = {
            path: [file.size, {name: astuple(each) for name, each in file.tensors.items()}]
            for path, file in self.files.items()
        }
        origin = {"repository": self.repository, "commit": self.commit, "files": files}
        return {
            "quant_method": METHOD,
            "architecture": self.architecture,
            "projector": self.projector,
            **origin,
        }

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        if "files" not in config:
            raise ValueError("Serve the GGUF file itself, with `vllm-gfx serve`.")
        files = {
            path: File(size, {name: Tensor(tuple(shape), *rest) for name, (shape, *rest) in tensors.items()})
            for path, (size, tensors) in config["files"].items()
        }
        return cls(config["architecture"], files, config["projector"], config["repository"], config["commit"])

    def fetch(self, name: str, download_dir: str | None, token: str | bool | None) -> Path:
        """Downloads the file, unless one of the two caches has it."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        if not self.repository:
            return Path(name)
        if isinstance(found := try_to_load_from_cache(self.repository, name, revision=self.commit), str):
            return Path(found)
        return Path(
            hf_hub_download(self.repository, name, revision=self.commit, cache_dir=download_dir, token=token)
        )
