"""What a ROCm build of torch would give to CMake, made from a CPU build, since no registry has the real one.

The headers are torch's own, through its own hipify, and so is LoadHIP.cmake. Only libtorch_hip is missing.
"""

import importlib.metadata
import os
import shutil
from pathlib import Path

from dev.setup import hip_build
from dev.setup.workspace import Failure, digest, step

# What torch's build makes public on its torch_hip target.
TORCH_HIP = """
include("${CMAKE_CURRENT_LIST_DIR}/public/LoadHIP.cmake")
add_library(torch_hip INTERFACE IMPORTED)
target_compile_definitions(torch_hip INTERFACE USE_ROCM __HIP_PLATFORM_AMD__)
target_compile_options(torch_hip INTERFACE
  -D__HIP_PLATFORM_AMD__=1 -DCUDA_HAS_FP16=1 -DUSE_ROCM -D__HIP_NO_HALF_OPERATORS__=1 -D__HIP_NO_HALF_CONVERSIONS__=1
  -DTORCH_HIP_VERSION=${TORCH_HIP_VERSION} -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_HIP -DHIPBLAS_V2)
target_link_libraries(torch_hip INTERFACE hip::amdhip64)
set_property(TARGET torch APPEND PROPERTY INTERFACE_LINK_LIBRARIES torch_hip)
"""
# The header that torch's CMake writes. A build of shared libraries has this one line.
MACROS = {"c10/hip/impl/hip_cmake_macros.h": "#define C10_CUDA_BUILD_SHARED_LIBS\n"}


def installed() -> Path:
    return Path(str(importlib.metadata.distribution("torch").locate_file("torch")))


def folder() -> Path:
    """Stands where the package `torch` would, with its include, lib and share."""
    torch = installed()
    if (torch / "lib/libtorch_cuda.so").exists():
        raise Failure(
            "this needs a CPU build of torch, and pip installed one for CUDA; see dev/audit/README.md"
        )

    def make(out: Path) -> None:
        converted = hip_build.torch_includes()[0]
        (out / "lib").symlink_to(torch / "lib")
        shutil.copytree(torch / "share/cmake", out / "share/cmake")
        with (out / "share/cmake/Caffe2/Caffe2Config.cmake").open("a") as config:
            config.write(TORCH_HIP)
        for source, name in (
            (converted / "aten/src", ""),
            (converted / "c10", "c10"),
            (converted / "torch", "torch"),
        ):
            shutil.copytree(source, out / "include" / name, dirs_exist_ok=True)
        for name, text in MACROS.items():
            (out / "include" / name).write_text(text)
        shutil.copytree(torch / "include", out / "include", copy_function=link_if_absent, dirs_exist_ok=True)

    return step("rocm-torch", digest(str(torch), TORCH_HIP, MACROS), make)


def link_if_absent(source: str, copy: str) -> None:
    if not os.path.exists(copy):
        os.link(source, copy)
