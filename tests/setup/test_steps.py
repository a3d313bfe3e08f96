"""A step of the set-up has a time limit, leaves no process behind, and can be run again."""

import os
import runpy
import shutil
import signal
import subprocess
import sys

import pytest

from dev.setup import source, workspace
from dev.setup.workspace import ROOT, Failure, run
from tool.smoke.test_own_server import eventually, is_running

DEAF_CHILD = "(trap '' TERM; exec sleep 120) & echo $! > pid.new; mv pid.new pid"
SET_UP = """
import sys
from dev.setup import command
from dev.setup.workspace import run, step
def main():
    print(*step("mock", "key", lambda out: run("sh", "-c", sys.argv[1], cwd=out)).iterdir())
command.exit_with(main)
"""


def set_up(cache, script):
    env = {**os.environ, "XDG_CACHE_HOME": str(cache), "PYTHONPATH": str(ROOT)}
    argv = [sys.executable, "-c", SET_UP, script]
    return subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_a_command_that_ends_takes_its_children_with_it(tmp_path):
    assert run("sh", "-c", f"{DEAF_CHILD}; echo done", cwd=tmp_path) == "done\n"
    eventually(lambda: not is_running(int((tmp_path / "pid").read_text())))


def test_a_command_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(workspace, "GRACE_SECONDS", 0.1)
    with pytest.raises(Failure, match=r"sh was stopped after 0\.2 s"):
        run("sh", "-c", "trap '' TERM; sleep 120", seconds=0.2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_step_leaves_nothing_and_starts_again_from_empty(tmp_path, number):
    folder = tmp_path / "vllm-gfx/mock/key"
    with set_up(tmp_path, f"{DEAF_CHILD}; wait") as first:
        eventually((folder / "pid").exists)
        child = int((folder / "pid").read_text())
        first.send_signal(number)
    eventually(lambda: not is_running(child))
    assert set_up(tmp_path, "touch whole").communicate()[0].splitlines()[-1] == str(folder / "whole")


def test_a_relative_cache_folder_gives_paths_that_hold_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = set_up(".cache", "touch whole").communicate()[0]
    assert said.splitlines()[-1] == str(tmp_path / ".cache/vllm-gfx/mock/key/whole")


def test_a_failure_shows_no_secret_and_no_terminal_escape(tmp_path):
    said = set_up(
        tmp_path, r"printf '\033[2Jat https://me:dummy@Secret@index.invalid'; exit 1"
    ).communicate()[0]
    assert "at https://***@index.invalid" in said
    assert "upSecret" not in said and "\x1b" not in said


def test_a_step_that_fails_leaves_none_of_its_files(tmp_path):
    set_up(tmp_path, "touch half; exit 1").communicate()
    assert not list(tmp_path.rglob("half"))


def test_scripts_source_writes_over_a_copy_that_was_cut_short_and_over_nothing_else(tmp_path, monkeypatch):
    def interrupted(tree, folder, **_):
        (folder / "half").touch()
        raise KeyboardInterrupt

    (tree := tmp_path / "tree").mkdir()
    (tree / "half").write_text("whole")
    monkeypatch.setattr(source, "patched", lambda _targets: tree)
    monkeypatch.setattr(sys, "argv", ["source", "cpu", str(tmp_path / "out")])
    main = runpy.run_path(str(ROOT / "scripts/source"))["main"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copytree", interrupted)
        main()
    main()
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["whole"]
    with pytest.raises(SystemExit):
        main()
