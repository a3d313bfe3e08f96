"""Calls vllm-gguf-plugin's real host code on CPU tensors, and runs what it launches in the interpreter."""

import ctypes
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dev import interpreter
from dev.fake_gpu import hip_runtime, our_hip
from dev.fake_gpu.hip_host import Launch
from dev.fake_gpu.tensors import buffer
from dev.setup import gguf_plugin, hip
from dev.setup.workspace import digest, run, step
from vllm_gfx_hardware import targets

NAMESPACE = "_C_gguf"
OPERATORS = ("ggml_dequantize", "ggml_mul_mat_vec_a8", "ggml_mul_mat_a8", "ggml_moe_a8", "ggml_moe_a8_vec")
"""Those that launch kernels."""


def program(target: str, csrc: Path) -> interpreter.Program:
    recipe, toolchain = gguf_plugin.recipe(), hip.toolchain()
    command = [*toolchain.device_command(target), *recipe["FLAGS"], "-c", str(csrc / recipe["KERNELS"])]
    folder = step(f"gguf/{target}", digest(command), lambda out: run(*command, "-o", out / "device.co"))
    return interpreter.Program((folder / "device.co").read_bytes(), toolchain.objdump)


def host_library(target: str, csrc: Path) -> Path:
    recipe, runtime = gguf_plugin.recipe(), our_hip.STAND_INS / "runtime.h"
    command = [
        *(*hip.toolchain().command(target), "--cuda-host-only", "-fuse-cuid=none", *recipe["FLAGS"], "-O1"),
        *("-U_FORTIFY_SOURCE", "-fvisibility=hidden", f"-DWAVE={targets.table()[target].wave}"),
        *(f"-include{csrc / recipe['BINDINGS']}", "-c", str(csrc / recipe["KERNELS"])),
    ]

    def make(out: Path) -> None:
        run(*command, f"-include{runtime}", "-o", out / "host.o")
        our_hip.link(out / "host.o", out / "host.so")

    return step("gguf/host", digest(command, runtime), make) / "host.so"


def function(kernel: str) -> str:
    """A kernel's name in its source."""
    length, rest = re.findall(r"_ZL?(\d+)(.*)", kernel)[0]
    return str(rest[: int(length)])


class Allocations(TorchDispatchMode):
    """Keeps the tensors that the host code makes. Those that it leaves unwritten hold NaN."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tensors: list[torch.Tensor] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        self.tensors.append(made := func(*args, **kwargs or {}))
        return made.fill_(-1) if "empty" in func.__name__ else made


@cache
def library() -> torch.library.Library:
    return torch.library.Library(NAMESPACE, "IMPL")


def install(
    target: str, on_launch: Callable[[str, int], object], is_on: Callable[[], bool] = lambda: True
) -> None:
    """From now on, this process runs the operators on CPU tensors. `on_launch` gets a kernel and its instructions.

    Unless `is_on`, only the host code runs, and its results are zeros.
    """
    code = cache(lambda: program(target, gguf_plugin.csrc()))  # It takes minutes to compile.
    launches: list[Launch] = []

    def record(mangled: bytes, grid: Any, block: Any, lds: int, values: Any) -> int:
        parameters = enumerate(code().kernel(mangled.decode()).parameters)
        copies = [ctypes.string_at(values[index], parameter.size) for index, parameter in parameters]
        launches.append(Launch(mangled.decode(), grid[:3], block[:3], lds, copies))
        return 0

    def call(operator: Any, *arguments: object) -> Any:
        launches.clear()
        with Allocations() as made:
            result = operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments)
        tensors = [each for each in (*arguments, *made.tensors) if isinstance(each, torch.Tensor)]
        tensors.sort(key=lambda each: each.nbytes)  # A tensor wins over its own first part.
        buffers = {each.data_ptr().to_bytes(8, "little"): buffer(each) for each in tensors}
        for launch in launches if is_on() else ():
            values = [buffers.get(value, value) for value in launch.arguments]
            counts = interpreter.launch(
                code(), launch.name, grid=launch.grid, block=launch.block, arguments=values
            )
            on_launch(function(launch.name), counts.instructions)
        return result

    hip_runtime.listen(host_library(target, gguf_plugin.csrc()), record)
    sys.modules[NAMESPACE] = ModuleType(NAMESPACE)
    for name in OPERATORS:
        library().impl(name, partial(call, getattr(getattr(torch.ops, NAMESPACE), name).default), "CPU")
