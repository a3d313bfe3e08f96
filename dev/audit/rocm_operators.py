"""Imports a real ROCm build's modules, and runs vLLM's Python against the operators that they register.

rocm_modules starts this with ROCm's libraries. vLLM's compiler passes are imported, and each model of the Triton audit
takes a step with no weights. An operator that the build lacks is missing here as it would be on a card.
"""

import ctypes
import importlib
import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from dev.audit.rocm_modules import STAND_IN
from dev.audit.shapes import MODELS
from dev.fake_gpu import rocm_platform, triton_dry_run, triton_offline

STEPS = ([(64, 1)], [(64, 1), (0, 127)])


class Registered:
    """One of torch's namespaces, whose operators do nothing but must exist and have a kernel for the GPU."""

    def __init__(self, real: Any, idle: Any, called: set[str]) -> None:
        self._real, self._idle, self._called = real, idle, called

    def __getattr__(self, name: str) -> Callable[..., object]:
        operator = getattr(self._real, name)._qualified_op_name

        def call(*arguments: object, **options: object) -> object:
            if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator, "CUDA"):
                raise NotImplementedError(f"{operator} is declared, and has no kernel for the GPU")
            self._called.add(operator)
            return getattr(self._idle, name)(*arguments, **options)

        return call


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


def run_model(config: dict[str, Any]) -> None:
    no_launch = mock.patch(
        "triton.runtime.jit.KernelInterface.__getitem__"
    )  # The Triton audit compiles these.
    with no_launch, triton_dry_run.load(config) as model:
        for step in STEPS:
            model.step([triton_dry_run.Request(*request) for request in step])


def has_kernel(operator: str) -> bool:
    keys = ("CUDA", "CPU")  # Some take only tensors of the host's.
    return any(torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator, key) for key in keys)


def main(target: str, folder: Path) -> dict[str, list[str]]:
    rocm_platform.pretend(folder, target)
    triton_offline.install(target)
    modules = load_modules(folder)
    compiler_passes()
    real = {name: getattr(torch.ops, name) for name in triton_dry_run.HIP_NAMESPACES}
    triton_dry_run.prepare_process()
    called: set[str] = set()
    for name, namespace in real.items():
        setattr(torch.ops, name, Registered(namespace, getattr(torch.ops, name), called))
    failures = []
    for name, config in MODELS.items():
        try:
            run_model(config)
        except Exception:
            failures.append(f"{name}: {traceback.format_exc()}")
    usable = [name for name in torch._C._dispatch_get_all_op_names() if name[0] == "_" and has_kernel(name)]
    return {"modules": modules, "usable": usable, "called": sorted(called), "failures": failures}


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[3])
    Path(sys.argv[2], "operators.json").write_text(json.dumps(main(sys.argv[1], Path(sys.argv[2]))))
