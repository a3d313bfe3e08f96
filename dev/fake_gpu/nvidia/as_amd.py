"""vLLM's ROCm code on an NVIDIA GPU: it dispatches as on a gfx target, and Triton compiles for the real GPU.

scripts/nvidia calls `install` as each Python process starts.
"""

import importlib
import os
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from unittest.mock import MagicMock

import torch

from dev.fake_gpu import in_torch, rocm_platform
from dev.fake_gpu.nvidia import kernels
from vllm_gfx_kernels import tiles
from vllm_gfx_kernels.quantized import geometry

AMD_LAUNCH_OPTIONS = {"waves_per_eu", "matrix_instr_nonkdim", "kpack", "schedule_hint"}
# By name: the kernels that this process has launched, and the compiled operators that torch stood in for.
LAUNCHES: Counter[str] = Counter()
IN_TORCH: Counter[str] = Counter()


class Properties:
    """The real GPU's, with the architecture that vLLM looks for."""

    def __init__(self, real: object, target: str) -> None:
        self.real, self.gcnArchName = real, target

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


def drop_amd_launch_options() -> None:
    kernel_type = importlib.import_module("triton").JITFunction
    launch = kernel_type.run

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        LAUNCHES[kernel.__name__] += not kwargs.get("warmup")
        unknown = AMD_LAUNCH_OPTIONS.difference(kernel.arg_names)
        return launch(kernel, *args, **{name: kwargs[name] for name in kwargs if name not in unknown})

    kernel_type.run = run


def install(tree: Path, libraries: Path, target: str) -> None:
    """As rocm_platform.install, but only vLLM is deceived: torch and Triton keep the real GPU."""
    real = {module: dict(vars(module)) for module in (torch.cuda, torch.version)}
    masks = {name: value for name, value in os.environ.items() if name == "CUDA_VISIBLE_DEVICES"}
    rocm_platform.install(tree, target, {**masks, "FLASH_ATTENTION_TRITON_AMD_ENABLE": "TRUE"})
    for module, attributes in real.items():
        vars(module).update(attributes)
    properties = torch.cuda.get_device_properties
    vars(torch.cuda).update(
        get_device_properties=lambda device=None: Properties(properties(device), target),
        _device_count_amdsmi=lambda: -1,
    )
    importlib.import_module("triton.backends.amd.driver").HIPDriver.is_active = staticmethod(lambda: False)
    modules: dict[str, Any] = sys.modules
    modules["vllm.third_party.pynvml"] = MagicMock(
        nvmlDeviceGetCount=lambda: 0
    )  # So vLLM finds no CUDA platform.
    modules["vllm.third_party"] = ModuleType("vllm.third_party")
    modules["vllm.third_party"].__path__ = [str(tree / "vllm/third_party")]
    drop_amd_launch_options()
    geometry.WMMA_TILE = geometry.RECORD_TOKENS  # The PTX has the dot product.
    tables: list[Any] = [by_chip for names, by_chip in tiles.DELTA_NET.values() if names]
    for table in [*tables, cast(Any, tiles.SPARSE_ATTENTION)]:
        for chip, (terms, *rest) in table.items():  # NVIDIA's Triton sums no fewer than 16 products.
            table[chip] = max(terms, 16), *rest
    in_torch.install(tree, "CUDA", IN_TORCH)
    for library in libraries.glob("*.so"):
        kernels.load(library, LAUNCHES)
