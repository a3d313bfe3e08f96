"""Compiles vllm-gguf-plugin's extension: python build.py CSRC TARGETS FOLDER COMPILER [FLAG]...

CSRC is the plugin's folder of that name, which is converted in place. COMPILER is ROCm's clang++, and its flags say
where HIP is. The plugin's setup.py does the same, but only with a ROCm torch and together with the Python.
"""

import importlib.metadata
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

MODULE = "_C_gguf.abi3.so"
BINDINGS, KERNELS = "torch_bindings.cpp", "gguf/gguf_kernel.hip"
TORCH = Path(str(importlib.metadata.distribution("torch").locate_file("torch")))
FLAGS = [
    *("-O3", "-std=c++20", "-fPIC", "-DPy_LIMITED_API=0x030A0000"),
    *("-DUSE_ROCM=1", "-D__HIP_NO_HALF_OPERATORS__=1", "-D__HIP_NO_HALF_CONVERSIONS__=1"),
    "-DUSE_CUDA",  # torch declares the function that gives the current stream only with this.
    *("-isystem", str(TORCH / "include"), "-isystem", sysconfig.get_path("include")),
]


def convert(csrc: Path) -> None:
    """From CUDA to HIP."""
    from torch.utils.hipify.hipify_python import hipify

    hipify(str(csrc), output_directory=str(csrc), hip_clang_launch=True, is_pytorch_extension=True)


def build(csrc: Path, targets: Iterable[str], folder: Path, compiler: Sequence[str]) -> None:
    convert(csrc)
    command = [
        *(*compiler, *FLAGS, *(f"--offload-arch={name}" for name in targets), "-shared", "--hip-link"),
        *("-x", "c++", str(csrc / BINDINGS), "-x", "hip", str(csrc / KERNELS), "-o", str(folder / MODULE)),
        *(f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib", "-ltorch_cpu", "-ltorch_hip", "-lc10"),
    ]
    subprocess.run(command, check=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute(), sys.argv[2].split(","), Path(sys.argv[3]), sys.argv[4:])
