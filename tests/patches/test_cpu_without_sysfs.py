"""The CPU engine's list of cores where there is no /sys, as in Nix's sandbox."""

import os
import runpy
import subprocess
import sys
from unittest import mock

import pytest

from dev.setup import source


def cores(monkeypatch, tree):
    monkeypatch.setitem(sys.modules, "vllm.logger", mock.Mock())
    module = runpy.run_path(str(tree / "vllm/utils/cpu_resource_utils.py"))
    failure = subprocess.CalledProcessError(1, "lscpu")
    with (
        mock.patch("os.path.exists", return_value=False),
        mock.patch("subprocess.check_output", side_effect=failure),
    ):
        return [core.id for core in module["get_allowed_cpu_list"]()]


def test_the_cores_are_those_that_the_process_may_use(monkeypatch):
    assert cores(monkeypatch, source.patched(["cpu"])) == sorted(os.sched_getaffinity(0))


def test_without_the_patch_lscpus_failure_stops_the_engine(monkeypatch):
    with pytest.raises(subprocess.CalledProcessError):
        cores(monkeypatch, source.patched(["cpu"], without=["cpu-without-sysfs"]))
