"""Calls the real host code of a HIP source on CPU tensors, and runs what it launches in the interpreter."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dev.emulator import interpreter
from dev.emulator.interpreter.memory import Traffic
from dev.emulator.tensors import buffer
from dev.setup import hip
from dev.setup.hip_build import Build, contents
from dev.setup.workspace import digest, run, step

STAND_INS = Path(__file__).with_name("host")
TORCH_LIBRARIES = Path(torch.__file__).with_name("lib")
Sizes = ctypes.POINTER(ctypes.c_uint32)
OnLaunch = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, Sizes, Sizes, ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p)
)


@dataclass(frozen=True)
class Launch:
    name: str
    grid: list[int]
    block: list[int]
    dynamic_lds: int
    arguments: list[bytes]


@dataclass(frozen=True)
class Call:
    """What a host function returned, the one launch that it made, and what that cost."""

    result: torch.Tensor
    launch: Launch
    counts: interpreter.Counts

    def traffic(self, tensor: torch.Tensor) -> Traffic:
        return self.counts.buffers[f"argument {self.launch.arguments.index(pointer(tensor))}"]


def pointer(tensor: torch.Tensor) -> bytes:
    return tensor.data_ptr().to_bytes(8, "little")


def host_library(build: Build, name: str, functions: Sequence[str], namespace: str) -> Path:
    """A source's host half, with `functions` as torch operators. Those that it does not need are dropped."""
    toolchain, source = hip.toolchain(), build.sources[name]
    operators = " ".join(f'library.def("{function}", &{function});' for function in functions)
    text = f'#include "runtime.h"\n#include "{source.file}"\n'
    text += f"TORCH_LIBRARY({namespace}, library) {{ {operators} }}\n"
    command = [
        *(*toolchain.command("gfx906"), "--cuda-host-only", "-fuse-cuid=none", f"-I{STAND_INS}", "-iquote."),
        *source.flags,
        *("-O0", "-U_FORTIFY_SOURCE", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections"),
    ]

    def make(out: Path) -> None:
        (out / "host.hip").write_text(text)
        run(*command, "-c", out / "host.hip", "-o", out / "host.o", cwd=build.folder)
        # No C or C++ library is named: those of the process that loads it serve.
        flags = [
            "-shared",
            "-Bsymbolic",
            "--gc-sections",
            "--eh-frame-hdr",
            "--defsym=__hip_fatbin=__dso_handle",
        ]
        libraries = [f"-L{TORCH_LIBRARIES}", "-ltorch_cpu", "-lc10"]
        run(toolchain.lld, *flags, out / "host.o", *libraries, "-o", out / "host.so")

    key = digest(text, command, build.content_key(name, "gfx906"), *contents(STAND_INS, (".",)))
    return step(f"hip-hosts/{Path(name).stem}", key, make) / "host.so"


class HostCode:
    """Some functions of one source. Each must launch one kernel, and return the new tensor that it fills."""

    def __init__(self, build: Build, name: str, functions: Sequence[str], target: str = "gfx906") -> None:
        namespace = f"interpreted_{Path(name).stem}"
        self.library = ctypes.CDLL(str(host_library(build, name, functions, namespace)))
        self.operators = getattr(torch.ops, namespace)
        self.program = interpreter.Program(
            build.code_object(name, target).read_bytes(), hip.toolchain().objdump
        )

    def plan(self, function: str, *arguments: object) -> tuple[torch.Tensor, Launch]:
        """Run the host code alone: its result, still empty, and its launch."""
        launches = []

        def record(mangled: bytes, grid: Any, block: Any, lds: int, values: Any) -> None:
            name = mangled.decode()
            parameters = enumerate(self.program.kernel(name).parameters)
            copies = [ctypes.string_at(values[index], parameter.size) for index, parameter in parameters]
            launches.append(Launch(name, grid[:3], block[:3], lds, copies))

        callback = OnLaunch(record)
        ctypes.c_void_p.in_dll(self.library, "on_launch").value = ctypes.cast(callback, ctypes.c_void_p).value
        result = getattr(self.operators, function)(*arguments)
        (launch,) = launches
        return result, launch

    def call(self, function: str, *arguments: object, groups: slice = slice(None)) -> Call:
        result, launch = self.plan(function, *arguments)
        tensors = [each for each in (*arguments, result.fill_(torch.nan)) if isinstance(each, torch.Tensor)]
        buffers = {pointer(each): buffer(each) for each in tensors}
        counts = interpreter.launch(
            self.program,
            launch.name,
            grid=launch.grid,
            block=launch.block,
            arguments=[buffers.get(value, value) for value in launch.arguments],
            dynamic_lds=launch.dynamic_lds,
            groups=groups,
        )
        return Call(result, launch, counts)
