"""Our HIP operators on an NVIDIA GPU: their own host code, and their device code compiled to PTX."""

import ctypes
import traceback
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import torch

from dev.fake_gpu.hip_runtime import listen

Handle = ctypes.c_void_p


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if status := getattr(driver(), function)(*arguments):
        raise RuntimeError(f"{function} failed with CUDA error {status}")


@cache
def module(ptx: Path) -> Handle:
    call("cuModuleLoadData", ctypes.byref(found := Handle()), ptx.read_bytes())
    return found


@cache
def function(ptx: Path, name: bytes) -> Handle:
    call("cuModuleGetFunction", ctypes.byref(found := Handle()), module(ptx), name)
    return found


def load(library: Path, launches: Counter[str]) -> None:
    """Define the operators of a host library, whose PTX lies beside it."""

    def launch(name: bytes, grid: Any, block: Any, lds: int, arguments: Any) -> int:
        try:
            kernel, stream = function(library.with_suffix(".ptx"), name), torch.cuda.current_stream()
            call(
                "cuLaunchKernel",
                kernel,
                *grid[:3],
                *block[:3],
                lds,
                Handle(stream.cuda_stream),
                arguments,
                None,
            )
        except RuntimeError:
            traceback.print_exc()
            return 1
        launches[name.decode()] += 1
        return 0

    listen(library, launch)
