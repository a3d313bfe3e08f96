"""Each patch's own test is run on a vLLM without that patch, and must fail."""

import os
import subprocess
import sys

import pytest

from dev.setup import series
from dev.setup.workspace import ROOT


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("patch", series.load(), ids=lambda patch: patch.name)
def test_its_test_fails_without_it(patch):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", patch.test, "--slow", "--exitfirst", "--tb=short", "-q"],
        cwd=ROOT,
        env={**os.environ, series.LEAVE_OUT: patch.name},
        capture_output=True,
        text=True,
    )
    print(done.stdout[-3000:])
    assert done.returncode == pytest.ExitCode.TESTS_FAILED
    assert "does not apply" not in done.stdout, "another patch needs this one's lines"
