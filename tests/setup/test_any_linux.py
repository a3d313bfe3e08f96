"""What scripts/serve and scripts/test do on a machine that is not Debian."""

import os
import shutil
import subprocess
import sys

import pytest

from dev.setup import debian, shell, workspace
from dev.setup.workspace import PROVIDED, ROOT

TESTS = """
from dev.setup import hip
def test_needs_the_compiler(): hip.toolchain()
def test_needs_only_wheels(): pass
"""


@pytest.mark.parametrize(
    ("flags", "summary"), [([], "1 passed, 1 skipped"), (["--require-tools"], "1 failed, 1 passed")]
)
def test_a_test_that_needs_debian_is_skipped_with_the_reason_except_in_ci(tmp_path, flags, summary):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    (tmp_path / "test_mock.py").write_text(TESTS)
    env = {"PATH": "", "XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": f"{ROOT}:{ROOT}/src"}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", *flags], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert summary in done.stdout and "it has no apt-get" in done.stdout


@pytest.mark.parametrize(
    ("has_nix", "obstacle", "environ", "enters"),
    [
        (True, "it has no apt-get", {}, True),
        (True, None, {}, False),
        (False, "it has no apt-get", {}, False),
        (True, "it has no apt-get", {PROVIDED: "/already/inside"}, False),
        (True, "it has no apt-get", {shell.NO_NIX: "1"}, False),
    ],
)
def test_nix_is_used_where_debian_is_not(monkeypatch, has_nix, obstacle, environ, enters):
    monkeypatch.setattr(shutil, "which", lambda _: has_nix)
    monkeypatch.setattr(debian, "obstacle", lambda: obstacle)
    words = shell.command(environ, ["scripts/test", "-k", "a b"]) or []
    assert (
        words[-6:] == [f"{ROOT}#contributing", "-c", "python3", os.path.abspath("scripts/test"), "-k", "a b"]
    ) == enters


def test_a_step_that_the_shell_provides_is_not_made(monkeypatch, tmp_path):
    (tmp_path / "torch").mkdir()
    monkeypatch.setenv(PROVIDED, str(tmp_path))
    assert workspace.step("torch", "any", pytest.fail) == tmp_path / "torch"
