import shutil
import subprocess
import sys

import pytest

from dev.docs import evidence, levels
from dev.setup import series
from dev.setup.workspace import ROOT, Failure

COMPILED = next(level for level in levels.LEVELS if level.name == "compiled")
TESTS = """
import os, pytest
each = pytest.mark.parametrize("target", ["gfx906", "gfx942"])
@each
def test_a(target): assert not os.environ.get("BROKEN")
@each
def test_b(target):
    if os.environ.get("BROKEN"): os._exit(1)
@each
def test_c(target): pytest.skip()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The results of a real pytest, in which some made-up tests stand where the audit does."""
    file = tmp_path / COMPILED.tests.replace(".", "/") / "test_made_up.py"
    file.parent.mkdir(parents=True)
    file.write_text(TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def results(*flags, plugin=("-p", "dev.docs.evidence")):
        argv = [sys.executable, "-m", "pytest", *plugin, "--rootdir=.", "--junitxml=results.xml", *flags]
        subprocess.run(argv, cwd=tmp_path, capture_output=True)
        return list(evidence.read(tmp_path / "results.xml"))

    return results


def cell(results, target, root=ROOT):
    return evidence.summary(
        [each for each in results if each.target == target], evidence.stale(results, root)
    )


def test_recording_part_of_a_level_keeps_the_rest(run, monkeypatch, tmp_path):
    evidence.save(run(), tmp_path / "evidence.json")
    monkeypatch.setenv("BROKEN", "1")
    results = evidence.merged(evidence.load(tmp_path / "evidence.json"), run("-k", "test_a and gfx906"))
    shown = [cell(results, target) for target in ("gfx906", "gfx942", "gfx908")]
    assert shown == ["**1 failed**, 1 passed", "2 passed", "-"]


def test_a_test_that_crashes_its_worker_has_failed(run, monkeypatch):
    monkeypatch.setenv("BROKEN", "1")
    assert (
        cell(evidence.merged([], run("-p", "xdist.plugin", "-n1", "-k", "gfx906")), "gfx906")
        == "**2 failed**"
    )


def test_results_with_no_hash_are_refused(run):
    with pytest.raises(Failure, match="has no hash"):
        run(plugin=())


@pytest.mark.parametrize(
    ("changed", "shown"),
    [
        ("README.md", ["2 passed", "2 passed"]),
        ("tests/audit/__pycache__/made_up.pyc", ["2 passed", "2 passed"]),
        ("dev/audit/hip_budgets.json", ["stale", "stale"]),
        ("tests/audit/new.py", ["stale", "stale"]),
        (
            next(patch.diff for patch in series.load() if not patch.is_for("gfx942")),
            ["2 passed", "2 passed"],
        ),
        (series.select(["gfx906"])[0].diff, ["stale", "stale"]),
    ],
    ids=["docs", "bytecode", "a budget", "a new file", "the CPU's patch", "a GPU's patch"],
)
def test_a_result_is_stale_once_a_file_that_it_rests_on_changes(run, tmp_path, changed, shown):
    root = shutil.copytree(
        ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__", "result*")
    )
    file = root / (ROOT / changed).relative_to(ROOT)
    file.parent.mkdir(exist_ok=True)
    file.write_text("changed")
    results = run("tests")
    assert [cell(results, target, root) for target in ("gfx906", "gfx942")] == shown


def test_a_new_result_does_not_renew_the_others(run):
    old = [evidence.Result("gfx906", "compiled", "older", "failed", "test_made_up::test_b[gfx906]")]
    results = evidence.merged(old, run("-k", "test_a"))
    assert cell(results, "gfx906") == "1 passed, 1 stale, of which **1 failed**"


@pytest.mark.parametrize("level", levels.LEVELS, ids=lambda level: level.name)
def test_a_level_rests_on_files_that_exist_and_on_its_own_tests(level):
    assert [pattern for pattern in level.rests_on if not levels.files([pattern])] == []
    modules = [
        ".".join(file.relative_to(ROOT).with_suffix("").parts) + "." for file in levels.files(level.rests_on)
    ]
    assert any(name.startswith(level.tests) or level.tests.startswith(name) for name in modules)
