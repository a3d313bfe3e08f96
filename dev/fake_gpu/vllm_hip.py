"""Calls the real host code of vLLM's operators on CPU tensors, and runs what it launches in the interpreter.

The sources have thousands of variants of their kernels. So each family is parsed once, and only the variants that
are launched are optimised and assembled.
"""

import ctypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dev import interpreter
from dev.fake_gpu import hip_runtime, our_hip
from dev.fake_gpu.checkout import library, schemas
from dev.fake_gpu.gguf_hip import Allocations
from dev.setup import hip, hip_build, source
from dev.setup.workspace import digest, run, step

STAND_INS = our_hip.STAND_INS / "vllm"
KERNEL = re.compile(r"^define [^\n]*amdgpu_kernel void @([\w.]+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
ANY_RDNA = "gfx1100"  # The host's half is the same for all.


@dataclass(frozen=True)
class Family:
    """Sources that are compiled as one, and their operators. RDNA 3's own do not keep to torch's stable ABI."""

    sources: tuple[str, ...]
    operators: tuple[str, ...]
    namespace: str = "_rocm_C"
    is_stable: bool = True

    @property
    def name(self) -> str:
        return self.operators[0]

    def text(self, build: hip_build.Build) -> str:
        lines = [f'#include "{build.sources[name].file}"' for name in self.sources]
        macro, box = ("STABLE_TORCH", "TORCH_BOX") if self.is_stable else ("TORCH", "")
        bindings = " ".join(f'm.impl("{name}", {box}(&{name}));' for name in self.operators)
        first = ["#include <stable.h>"] * self.is_stable
        return "\n".join(
            [*first, *lines, f"{macro}_LIBRARY_IMPL({self.namespace}, CUDA, m) {{ {bindings} }}"]
        )


def skinny(*names: str) -> tuple[str, ...]:
    return tuple(f"csrc/rocm/skinny_gemms_{name}.cu" for name in names)


def rdna3(*names: str) -> tuple[str, ...]:
    return tuple(f"csrc/rocm/{name}.cu" for name in names)


FAMILIES = (
    Family(skinny("wvsplitk", "llmm1"), ("wvSplitK", "LLMM1")),
    Family(skinny("swmmac", "wvsplitkq"), ("swmmacGEMM", "wvSplitKQ")),
    Family(skinny(*(f"int8_n{n}" for n in range(1, 6)), "int8_api"), ("wvSplitK_int8",)),
    Family(
        skinny(*(f"int4_n{n}" for n in range(1, 9)), *(f"int4_moe_n{n}" for n in (1, 2, 4)), "int4_api"),
        ("wvSplitK_int4_g", "fused_moe_wvSplitK_int4_gemm"),
    ),
    Family(rdna3("q_gemm_rdna3", "q_gemm_rdna3_wmma"), ("gptq_gemm_rdna3",), is_stable=False),
    Family(
        rdna3("moe_q_gemm_rdna3", "moe_q4_wmma_rdna3"),
        ("moe_gptq_gemm_rdna3", "moe_q4_wmma_gemm_rdna3"),
        is_stable=False,
    ),
    Family(rdna3("rdna35_gdn_chunked"), ("rdna35_gdn_chunked",), is_stable=False),
    Family(("csrc/quantization/gptq/shuffle.cu",), ("gptq_shuffle",), "_C"),
    Family(("csrc/activation_kernels.cu",), ("silu_and_mul",), "_C"),
    Family(("csrc/moe/topk_softmax_kernels.cu",), ("topk_softmax", "topk_sigmoid"), "_moe_C"),
    Family(("csrc/moe/moe_align_sum_kernels.cu",), ("moe_align_block_size", "moe_sum"), "_moe_C"),
)


def compiled(build: hip_build.Build, family: Family, kind: str, command: list[str], output: str) -> Path:
    """What `command` makes of a family, with the flags that vLLM's CMake gives it."""
    headers = [our_hip.STAND_INS / "runtime.h", *sorted(STAND_INS.rglob("*.h"))]
    flags, text = build.sources[family.sources[0]].flags, family.text(build)

    def make(out: Path) -> None:
        (out / "family.hip").write_text(text)
        first, *rest = command
        places = f"-I{STAND_INS}", f"-I{our_hip.STAND_INS}", "-I."
        run(first, *places, *flags, *rest, out / "family.hip", "-o", out / output, cwd=build.folder)

    key = digest(str(build.folder), command, text, *headers)
    return step(f"vllm-hip/{kind}/{family.name}", key, make) / output


def host_library(build: hip_build.Build, family: Family) -> Path:
    command = [
        *(*hip.toolchain().command(ANY_RDNA), "--cuda-host-only", "-fuse-cuid=none", "-includeruntime.h"),
        *("-DWAVE=32", "-O0", "-U_FORTIFY_SOURCE", "-fvisibility=hidden", "-ffunction-sections", "-c"),
    ]
    objects = compiled(build, family, "host", command, "host.o")
    name = f"vllm-hip/library/{family.name}"
    return step(name, digest(objects), lambda out: our_hip.link(objects, out / "host.so")) / "host.so"


def parsed(build: hip_build.Build, family: Family, target: str) -> Path:
    command = [*hip.toolchain().device_command(target), "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
    return compiled(build, family, target, command, "family.ll")


def code_object(build: hip_build.Build, family: Family, target: str, kernel: str) -> Path:
    module = parsed(build, family, target)

    def make(out: Path) -> None:
        alone = KERNEL.sub(lambda found: found[0] * (found[1] == kernel), module.read_text())
        (out / "kernel.ll").write_text(alone)
        machine = "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib"
        options = "-O3", "-mllvm", "-amdgpu-internalize-symbols"
        run(hip.toolchain().clang, *machine, *options, "-c", "kernel.ll", "-o", "kernel.o", cwd=out)
        run(hip.toolchain().lld, "-shared", "--no-undefined", "kernel.o", "-o", "kernel.co", cwd=out)
        (out / "kernel.ll").unlink()

    return step(f"vllm-hip/{target}/kernels", digest(str(module), kernel), make) / "kernel.co"


def whole_storage(tensor: torch.Tensor) -> Any:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()


class Gpu:
    """Runs operators for one target. A process has one, since the host code keeps what it learns of the chip."""

    def __init__(
        self, tree: Path, target: str, compute_units: int, on_launch: Callable[[str], object]
    ) -> None:
        self.build, self.target = hip_build.configure(tree), target
        self.compute_units, self.on_launch = compute_units, on_launch
        self.libraries: dict[Family, Path] = {}
        self.programs: dict[str, interpreter.Program] = {}

    def load(self, family: Family) -> Path:
        if family not in self.libraries:
            self.libraries[family] = path = host_library(self.build, family)
            loaded = ctypes.CDLL(str(path))
            (ctypes.c_char * 16).in_dll(loaded, "gpu_name").value = self.target.encode()
            ctypes.c_int.in_dll(loaded, "compute_units").value = self.compute_units
        return self.libraries[family]

    def program(self, family: Family, kernel: str) -> interpreter.Program:
        if kernel not in self.programs:
            code = code_object(self.build, family, self.target, kernel).read_bytes()
            self.programs[kernel] = interpreter.Program(code, hip.toolchain().objdump)
        return self.programs[kernel]

    def call(self, family: Family, name: str, *arguments: object, **named: object) -> Any:
        launches, faults = [], []

        def record(mangled: bytes, grid: Any, block: Any, lds: int, values: Any) -> int:
            try:
                kernel = mangled.decode()
                sizes = enumerate(self.program(family, kernel).kernel(kernel).parameters)
                copies = [ctypes.string_at(values[index], each.size) for index, each in sizes]
                launches.append((kernel, grid[:3], block[:3], lds, copies))
            except Exception as fault:  # It cannot pass through C.
                faults.append(fault)
            return 0

        hip_runtime.listen(self.load(family), record)
        operator = getattr(getattr(torch.ops, family.namespace), name).default
        with Allocations() as made:
            result = operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments, **named)
        if faults:
            raise faults[0]
        given = (*arguments, *named.values(), *made.tensors)
        memory = [whole_storage(each) for each in given if isinstance(each, torch.Tensor)]
        for kernel, grid, block, lds, copies in launches:
            self.on_launch(kernel)
            interpreter.launch(
                self.programs[kernel],
                kernel,
                grid=grid,
                block=block,
                arguments=copies,
                dynamic_lds=lds,
                reachable=memory,
            )
        return result


def install(target: str, compute_units: int, on_launch: Callable[[str], object]) -> None:
    """From now on, those of the operators that this target has run as machine code, and not in torch."""
    tree = source.patched([target])
    gpu = Gpu(tree, target, compute_units, on_launch)
    families = {name: family for family in FAMILIES for name in family.operators}
    for namespace, schema in schemas(tree, target):
        if family := families.get(name := schema.partition("(")[0].strip()):
            if not hasattr(getattr(torch.ops, namespace), name):
                library(namespace).define(schema)
            library(namespace).impl(name, partial(gpu.call, family, name), "CPU", allow_override=True)
