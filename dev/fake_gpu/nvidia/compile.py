"""Puts each HIP kernel's host library and PTX in a folder. It needs neither CUDA nor a GPU."""

import shutil
import sys
from pathlib import Path

from dev.fake_gpu import our_hip
from vllm_gfx_kernels import build


def compile_into(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kernel in build.sources():
        shutil.copyfile(our_hip.host_library(kernel), folder / f"{kernel}.so")
        shutil.copyfile(our_hip.ptx(kernel), folder / f"{kernel}.ptx")


if __name__ == "__main__":
    compile_into(Path(sys.argv[1]))
