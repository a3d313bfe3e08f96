"""Calls our operators' real host code on CPU tensors, and runs what it launches in the interpreter."""

import ctypes
import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any
from unittest import mock

import torch

from dev import interpreter
from dev.fake_gpu import hip_runtime, our_hip
from dev.fake_gpu.tensors import buffer
from dev.interpreter.memory import Traffic
from dev.setup import hip
from vllm_gfx_hardware import targets
from vllm_gfx_kernels import build, extension

POINTER_BYTES = 8


@dataclass(frozen=True)
class Launch:
    name: str
    grid: list[int]
    block: list[int]
    dynamic_lds: int
    arguments: list[bytes]

    @property
    def function(self) -> str:
        """The kernel's name in its source."""
        return str(re.findall(r"\d(gfx_[a-z_]+|wvSplitK_dot)", self.name)[-1])


@dataclass(frozen=True)
class Call:
    """What an operator returned, the one launch that it made, and what that cost."""

    result: Any
    launch: Launch
    counts: interpreter.Counts

    def traffic(self, tensor: torch.Tensor) -> Traffic:
        return self.counts.buffers[f"argument {self.launch.arguments.index(pointer(tensor))}"]


def pointer(tensor: torch.Tensor) -> bytes:
    return tensor.data_ptr().to_bytes(8, "little")


@cache
def operators() -> dict[str, str]:
    """Each compiled operator's kernel folder, by its name. Importing the launchers declares them."""
    found: dict[str, str] = {}
    for kernel, source in build.sources().items():
        importlib.import_module(f"vllm_gfx_kernels.{kernel}.launch")
        found |= dict.fromkeys(re.findall(r'\.impl\("(\w+)"', source.read_text()), kernel)
    return found


@cache
def program(kernel: str, target: str) -> interpreter.Program:
    return interpreter.Program(our_hip.code_object(kernel, target).read_bytes(), hip.toolchain().objdump)


def planned(operator: str, arguments: Sequence[object], target: str) -> tuple[Any, list[Launch]]:
    kernel, launches = operators()[operator], []

    def record(mangled: bytes, grid: Any, block: Any, lds: int, values: Any) -> int:
        parameters = enumerate(program(kernel, target).kernel(mangled.decode()).parameters)
        copies = [ctypes.string_at(values[index], parameter.size) for index, parameter in parameters]
        launches.append(Launch(mangled.decode(), grid[:3], block[:3], lds, copies))
        return 0

    hip_runtime.listen(our_hip.host_library(kernel), record)
    on_gpu = torch.DispatchKeySet(torch.DispatchKey.CUDA)
    return getattr(torch.ops.vllm_gfx, operator).default.redispatch(on_gpu, *arguments), launches


def plan(operator: str, *arguments: object, target: str = "gfx906") -> tuple[Any, Launch]:
    """Run the host code alone: its result, still empty, and its launch."""
    result, (launch,) = planned(operator, arguments, target)
    return result, launch


def call(operator: str, *arguments: object, target: str = "gfx906", groups: slice = slice(None)) -> Call:
    result, launch = plan(operator, *arguments, target=target)
    return execute(operator, result, launch, arguments, target, groups)


def execute(
    operator: str, result: Any, launch: Launch, arguments: Sequence[object], target: str, groups: slice
) -> Call:
    results = [each for each in (result if isinstance(result, tuple) else [result]) if each is not None]
    for each in results:
        each.fill_(torch.nan if each.is_floating_point() else -128)
    buffers = {
        pointer(each): buffer(each) for each in (*arguments, *results) if isinstance(each, torch.Tensor)
    }
    structs = b"".join(value for value in launch.arguments if len(value) > POINTER_BYTES)
    counts = interpreter.launch(
        program(operators()[operator], target),
        launch.name,
        grid=launch.grid,
        block=launch.block,
        arguments=[buffers.get(value, value) for value in launch.arguments],
        dynamic_lds=launch.dynamic_lds,
        groups=groups,
        reachable=[array for address, array in buffers.items() if address in structs and array.size],
    )
    return Call(result, launch, counts)


def install(
    target: str, on_call: Callable[[Call], object], library: torch.library.Library = extension.operators
) -> None:
    """From now on, this process runs our operators on CPU tensors, as the target's machine code."""

    def run(operator: str, *arguments: object) -> Any:
        result, launches = planned(operator, arguments, target)
        for launch in launches:  # An empty batch has none.
            on_call(execute(operator, result, launch, arguments, target, slice(None)))
        return result

    for operator in operators():
        library.impl(operator, partial(run, operator), "CPU")


@contextmanager
def running(target: str) -> Iterator[list[Call]]:
    """The same within a block, with launches shaped for the target. The list gets each call."""
    calls: list[Call] = []
    with (
        torch.library._scoped_library("vllm_gfx", "FRAGMENT") as library,
        mock.patch.object(extension, "gpu", targets.table()[target]),
    ):
        install(target, calls.append, library)
        yield calls
