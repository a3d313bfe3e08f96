"""Each patch's own test is run on a vLLM without that patch, and must fail for the patch's own reason."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dev.setup import series
from dev.setup.workspace import ROOT

ASSERTION = r"\A(AssertionError|assert |Failed: DID NOT RAISE)"
# Where the fault ends a test before its own assertions, this is what the fault says.
ERRORS = {}


def failure(test, folder, **variables):
    """The message of the first case that fails, whether in its body or in a fixture. Empty if all pass."""
    report = folder / "report.xml"
    command = [sys.executable, "-m", "pytest", test, "--slow", "--exitfirst", f"--junitxml={report}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
    found = (each for each in ElementTree.parse(report).iter() if each.tag in ("failure", "error"))
    return next((each.get("message") for each in found), "")


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("patch", series.load(), ids=lambda patch: patch.name)
def test_its_test_fails_without_it(patch, tmp_path):
    message = failure(patch.test, tmp_path, **{series.LEAVE_OUT: patch.name})
    print(message[:300], message[-300:], sep="\n")
    assert message, "the test passes without the patch"
    assert re.search(ERRORS.get(patch.name, ASSERTION), message), "it fails for another reason"
    assert failure(patch.test, tmp_path) == "", "the test fails with the patch too"
