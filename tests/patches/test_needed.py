"""Each patch's own test must pass with it, and fail on a vLLM without it for the patch's own reason."""

import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dev.setup import series
from dev.setup.workspace import ROOT

BROKEN = re.compile(
    r"(?m)^(E +)?(ImportError|ModuleNotFoundError|NameError|SyntaxError|IndentationError): .*"
    r"|the patch \S+ does not apply|fixture '\w+' not found|Failed: Timeout|TimeoutExpired: |was stopped after"
)
"""These say that the test could not do its work, or that other code needs the patch's lines."""


def outcome(test, folder, **variables):
    """pytest's status, and the traceback of the first case that fails, in its body or in a fixture."""
    report = folder / "report.xml"
    command = [
        sys.executable,
        "-m",
        "pytest",
        test,
        "--slow",
        "--exitfirst",
        "--tb=short",
        f"--junitxml={report}",
    ]
    status = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True).returncode
    return status, "".join(
        each.text for each in ElementTree.parse(report).iter() if each.tag in ("failure", "error")
    )


def objection(test, folder, **without):
    status, traceback = outcome(test, folder, **without)
    print(traceback[-3000:])
    if status != pytest.ExitCode.TESTS_FAILED:
        return f"without the patch, pytest ends with status {status}"
    if broken := BROKEN.search(traceback):
        return f"it fails for another reason: {broken[0]}"
    return "it fails with the patch too" if outcome(test, folder)[0] else None


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("patch", series.load(), ids=lambda patch: patch.name)
def test_its_test_fails_without_it(patch, tmp_path):
    assert objection(patch.test, tmp_path, **{series.LEAVE_OUT: patch.name}) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("assert not without", "None"),
        ("pass", "status 0"),
        ("assert False", "with the patch too"),
        ("without and __import__('gone')", "another reason"),
    ],
)
def test_no_other_failure_counts(tmp_path, body, said):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    test = tmp_path / "test_it.py"
    test.write_text(f"import os\ndef test_it():\n    without = os.getenv('WITHOUT')\n    {body}\n")
    assert said in str(objection(test, tmp_path, WITHOUT="1"))
