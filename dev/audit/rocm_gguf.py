"""Imports vllm-gguf-plugin over a real ROCm build of its extension, and checks the operators that its Python calls.

rocm_modules starts this with ROCm's libraries. Where one is missing, the plugin would fall back to Triton unasked.
"""

import ctypes
import importlib
import re
import sys
from pathlib import Path

import torch

from dev.audit.rocm_modules import STAND_IN
from dev.fake_gpu import rocm_platform
from dev.setup import gguf_plugin, source


def main(target: str, folder: Path) -> list[str]:
    rocm_platform.pretend(source.patched([target]), target)
    ctypes.CDLL(str(folder / STAND_IN), ctypes.RTLD_GLOBAL)
    sys.path.append(str(folder))
    importlib.import_module(f"{gguf_plugin.PACKAGE}._C_gguf")
    importlib.import_module(gguf_plugin.PACKAGE).register()
    text = (folder / gguf_plugin.PACKAGE / "ops.py").read_text()
    called = sorted(set(re.findall(r"torch\.ops\._C_gguf\.(\w+)", text)))
    for name in called:
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"_C_gguf::{name}", "CUDA"):
            raise NotImplementedError(f"{name} is declared, and has no kernel for the GPU")
    return called


if __name__ == "__main__":
    Path(sys.argv[2], "called").write_text(" ".join(main(sys.argv[1], Path(sys.argv[2]))))
