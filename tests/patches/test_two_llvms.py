"""Triton's LLVM beside the one that ROCm's torch loads.

vLLM's start-up and Triton are real. torch is a stand-in whose libtorch_cpu.so is the toolchain's libLLVM.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dev.setup import debian, hip, source

PROGRAM = """
try:
    import vllm
except InterruptedError:  # The stand-in for torch was reached, so its library is in the global scope.
    pass
assert "libLLVM" in open("/proc/self/maps").read()

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def double(x):
    tl.store(x, 2 * tl.load(x))

kernel = triton.compiler.ASTSource(double, {"x": "*fp32"})
print(triton.compile(kernel, target=GPUTarget("hip", "gfx906", 64)).asm["amdgcn"])
"""


@pytest.fixture
def start(tmp_path):
    """Runs the program on a vLLM tree."""
    toolchain = hip.toolchain()
    libraries = toolchain.rocm.parent / debian.LIBRARIES
    folders = [
        Path(os.environ.get("VLLM_GFX_LLVM_LIB", libraries)),  # In nixpkgs it is apart from the programs.
        libraries,
        toolchain.lld.resolve().parents[1] / "lib",
        toolchain.objdump.resolve().parents[1] / "lib",
    ]
    llvm = next((file for folder in folders for file in folder.glob("libLLVM*.so*")), None)
    if llvm is None:
        pytest.skip("this toolchain has no shared libLLVM")
    loader = libraries / "ld-linux-x86-64.so.2"  # Debian's libLLVM needs the C library that came with it.
    python = [*([loader, "--library-path", libraries] if loader.exists() else []), sys.executable]

    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libtorch_cpu.so").symlink_to(llvm)
    (tmp_path / "torch/version.py").write_text("hip = '7.2.0'")
    (tmp_path / "torch/__init__.py").write_text("raise InterruptedError")
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(tree):
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(tree), *sys.path]),
            "TRITON_CACHE_DIR": str(tmp_path / "cache"),
        }
        return subprocess.run([*python, "program.py"], cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_triton_compiles_beside_another_llvm(start):
    done = start(source.patched(["gfx906"]))
    assert done.returncode == 0, done.stderr
    assert "amdgcn-amd-amdhsa--gfx906" in done.stdout
