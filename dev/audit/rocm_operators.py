"""Imports a real ROCm build's modules, and runs vLLM's Python against the operators that they register.

rocm_modules starts this with ROCm's libraries. vLLM's compiler passes are imported, and each model of the Triton audit
takes a step with no weights. An operator that the build lacks is missing here as it would be on a card.
"""

import ctypes
import importlib
import json
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from dev.audit.rocm_modules import STAND_IN
from dev.audit.shapes import MODELS
from dev.fake_gpu import batches
from dev.setup import engine
from dev.setup.wheels import SITE_PACKAGES
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.operators import has_kernel

STEPS = ([(64, 1)], [(64, 1), (0, 127)])


def load_modules(folder: Path) -> list[str]:
    ctypes.CDLL(str(folder / STAND_IN), ctypes.RTLD_GLOBAL)
    names = [f"vllm.{module.name.partition('.')[0]}" for module in sorted(folder.glob("vllm/*.so"))]
    for name in names:
        importlib.import_module(name)
    for extension in folder.glob("*.hip.so"):
        torch.ops.load_library(extension)
    return names


def compiler_passes() -> None:
    """They name operators as they are imported."""
    importlib.import_module("vllm.compilation.backends")
    importlib.import_module("vllm.compilation.passes.pass_manager")


class Built(FakeGpu):
    """The trial's GPU as a real build has it, with the operators that its own modules register."""

    def __init__(self, target: str, folder: Path) -> None:
        super().__init__(target)
        self.folder = folder

    def install_kernels(self) -> None:
        super().install_kernels()
        self.modules = load_modules(self.folder)


def run_model(gpu: FakeGpu, config: dict[str, Any]) -> None:
    with batches.load(gpu, config) as model:
        for step in STEPS:
            model.step([batches.Request(*request) for request in step])


def main(target: str, folder: Path) -> dict[str, list[str]]:
    sys.path.insert(0, str(folder))
    sys.path.append(str(engine.media() / SITE_PACKAGES))
    gpu = Built(target, folder).take_over()
    compiler_passes()
    failures = []
    for name, config in MODELS.items():
        try:
            run_model(gpu, config)
        except Exception:
            failures.append(f"{name}: {traceback.format_exc()}")
    usable = [name for name in torch._C._dispatch_get_all_op_names() if name[0] == "_" and has_kernel(name)]
    called = sorted(name for name in gpu.tensors.operators if name[0] == "_")
    return {"modules": gpu.modules, "usable": usable, "called": called, "failures": failures}


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[3])
    Path(sys.argv[2], "operators.json").write_text(json.dumps(main(sys.argv[1], Path(sys.argv[2]))))
