"""The tests of our HIP kernels again, on machine code from AMD's own back end."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dev.fake_gpu import our_hip
from dev.setup import amd_llvm

FILES = (
    "test_bfloat16.py",
    "test_dot_gemm.py",
    "test_mixture.py",
    "test_quantized.py",
    "test_tuned_attention.py",
)


@pytest.mark.slow
@pytest.mark.network
def test_our_kernels_pass(chip):
    theirs, debians = (our_hip.from_amd_llvm("dot_gemm", chip), our_hip.from_clang("dot_gemm", chip))
    assert theirs.read_bytes() != debians.read_bytes()
    files = [Path(__file__).with_name(name) for name in FILES]
    command = [sys.executable, "-m", "pytest", "-q", f"--targets={chip}", *files]
    assert subprocess.run(command, env=os.environ | {amd_llvm.SWITCH: "1"}).returncode == 0
