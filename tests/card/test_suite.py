import ast
import os
import re
import subprocess
import sys

import pytest

from dev.setup import source
from vllm_gfx_card import suite, upstream

MOCK_TESTS = """
import os, pytest
def test_faults(): os.abort()
def test_passes(record_property): record_property("error", 0.5)
def test_fails(): raise ValueError("wrong")
def test_skips(): pytest.skip("no fp8")
"""
# Two of vLLM's test files use a compiled operator as they are imported.
COLLECT = """
import pathlib, sys, pytest, torch
from vllm_gfx_card import suite
from dev.fake_gpu import rocm_platform, triton_offline
tree, target = sys.argv[1:]
rocm_platform.install(pathlib.Path(tree), target)
triton_offline.install(target)
torch.accelerator.device_count = lambda: 1
torch.ops._C_cuda_utils.get_max_shared_memory_per_block_device_attribute = lambda device: 65536
vars(torch.ops._C).update(dict.fromkeys(["gelu_fast", "gelu_new", "gelu_quick", "relu_squared"], print))
sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] == "dev"})  # It does not ship.
sys.exit(pytest.main(["--collect-only", "--quiet", *suite.arguments(target)]))
"""


@pytest.fixture
def run_mock(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    lay_out = suite.lay_out

    def run(tests, **more):
        def with_mock_tests(tree, folder):
            lay_out(tree, folder)
            (folder / "test_mock.py").write_text(tests)

        monkeypatch.setattr(suite, "lay_out", with_mock_tests)
        monkeypatch.setattr(suite, "arguments", lambda *_: ["--card=gfx906", "test_mock.py"])
        return suite.run("gfx906", tmp_path, {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}, **more)

    return run


def test_a_run_that_hangs_is_stopped_and_keeps_its_results(run_mock, monkeypatch):
    def keep(run):
        if run.results:
            monkeypatch.setattr(suite, "SILENT_SECONDS", 0)

    monkeypatch.setattr(suite, "KEEP_SECONDS", 0)
    run = run_mock("import time\ndef test_a(): pass\ndef test_b(): time.sleep(120)", keep=keep)
    assert (run.ok, run.results) == (False, [suite.Result("test_mock::test_a", "passed", "", {})])
    assert "and was stopped" in run.output


def test_a_gpu_fault_costs_one_test_and_not_the_report(run_mock):
    run = run_mock(MOCK_TESTS)
    results = {result.test.rpartition("test_")[2]: result for result in run.results}
    outcomes = {name: result.outcome for name, result in results.items()}
    assert outcomes == {"faults": "failed", "passes": "passed", "fails": "failed", "skips": "skipped"}
    assert (run.ok, results["passes"].measured, results["skips"].reason) == (
        False,
        {"error": "0.5"},
        "no fp8",
    )


@pytest.mark.parametrize("test", upstream.selection())
def test_each_pinned_test_is_in_the_sdist_with_those_parameters(test):
    file, name = test.split("::")
    module = ast.parse((source.sdist() / file).read_text())
    [function] = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name]
    assert set(upstream.selection()[test].where) <= {argument.arg for argument in function.args.args}


@pytest.mark.slow
def test_the_suite_collects_with_the_locked_packages(target, tmp_path):
    tree = source.patched([target])
    suite.lay_out(tree, tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", COLLECT, tree, target],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path[1:]), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    collected = re.findall(r"(?m)^tests/[^[\n]+", done.stdout)
    assert {test: collected.count(test) for test in collected} == {
        test: choice.cases for test, choice in upstream.selection().items()
    }
