"""These need an NVIDIA GPU. `scripts/nvidia check` runs them, and nothing else collects them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dev.setup.workspace import ROOT

PACKED = os.environ.get("VLLM_GFX_NVIDIA_PACKED")
collect_ignore_glob = [] if PACKED else ["test_*"]
# Many run at once, so each keeps to a core. An NVIDIA GPU's fastest tiles would say nothing about AMD's.
QUICKLY = {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "VLLM_TRITON_FORCE_FIRST_CONFIG": "1",
}


@pytest.fixture
def packed():
    return Path(PACKED)


@pytest.fixture
def run_as(packed):
    def run(target, *command, **variables):
        return subprocess.run(
            [sys.executable, ROOT / "scripts/nvidia", "run", packed, target, *command],
            env={**os.environ, **QUICKLY, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return run
