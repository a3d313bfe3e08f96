"""The check as a user calls it, with the real launcher on a mock machine. The GPU's work is canned."""

import json
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dev.setup.workspace import ROOT
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx_card import __main__ as check
from vllm_gfx_card import suite, timing
from vllm_gfx_card import tool as asked

PASSED = suite.Result("card.test_a::test_b[1]", "passed", "", {"error": "0.001", "limit": "0.004"})
SKIPPED = suite.Result("card.test_a::test_c", "skipped", "gfx906 has no fp8", {})
SMOKED = {
    "ok": True,
    "checks": [{"name": "ready", "status": "passed", "detail": "serving"}],
    "findings": [],
    "log_tail": [],
}


def timed(verdict):
    return [timing.Timing("gemm", "VLLM_GFX_STOCK_GEMM", "qkv", [9.0], [8.0], verdict, "")]


@pytest.fixture
def seen():
    """The environments that the suite was run in."""
    return []


@pytest.fixture
def run(tmp_path, monkeypatch, seen):
    for folder in ("source/tests/kernels", "a model", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "a model/config.json").write_text('{"model_type": "qwen3"}')
    tool = tmp_path / "bin/vllm-gfx"
    tool.write_text(
        f'#!/bin/sh\n[ "$1" = smoke ] && exec cat smoke.json\n'
        f'exec {shlex.quote(sys.executable)} -m vllm_gfx "$@" --sysroot root\n'
    )
    tool.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    for name in [name for name in os.environ if name.startswith((*device.HOST_SETTINGS, "VLLM_GFX_"))]:
        monkeypatch.delenv(name)

    def call(*flags, gpus=("gfx906",), results=(PASSED, SKIPPED), status=0, timings=(), smoke=SMOKED):
        def run_suite(target, source, environment, keep):
            seen.append(environment)
            return suite.Run(status, list(results), "")

        monkeypatch.setattr(suite, "run", run_suite)
        monkeypatch.setattr(timing, "run", lambda *_, keep: timings() if callable(timings) else list(timings))
        (tmp_path / "root").mkdir()
        if gpus:
            device.write_topology(gpus, tmp_path / "root/sys/class/kfd/kfd/topology")
        (tmp_path / "smoke.json").write_text(smoke if isinstance(smoke, str) else json.dumps(smoke))
        arguments = ["--target", "gfx906", "--source", "source", "--model", "a model", *flags]
        return CliRunner().invoke(check.main, arguments, catch_exceptions=False)

    return call


def test_it_reports_on_the_gpu_that_the_launcher_chooses(run, seen):
    done = run("--target", "GFX906", gpus=("gfx1036", "gfx906"))
    assert done.exit_code == 0
    assert [environment["HIP_VISIBLE_DEVICES"] for environment in seen] == ["1"]
    report = Path("check-gfx906.md").read_text()
    assert report.startswith("# check-gfx906 passed")
    assert "| card.test_a::test_b | 1 | 0 | 0 | 1.0e-03 of 4.0e-03 |" in report
    assert "1 skipped: gfx906 has no fp8" in report


@pytest.mark.parametrize(
    ("target", "gpus"), [("gfx906", ()), ("gfx906", ("gfx1100",)), ("gfx1100", ("gfx1101",))], ids=str
)
def test_it_fails_for_a_card_that_is_not_there(run, seen, target, gpus):
    done = run("--json", "--target", target, gpus=gpus)
    report = json.loads(done.stdout)
    assert (done.exit_code, report["ok"], seen) == (1, False, [])
    assert "no-card" in [finding["id"] for finding in report["findings"]]
    assert "FAILED" in Path(f"check-{target}.md").read_text()


def test_a_chip_with_no_check_of_its_own_runs_with_the_launchers_override(run, seen):
    done = run("--json", "--target", "gfx1030", gpus=("gfx1031",))
    assert (done.exit_code, json.loads(done.stdout)["gpu"]["target"]) == (0, "gfx1031")
    assert seen[0]["HSA_OVERRIDE_GFX_VERSION"] == "10.3.0"


@pytest.mark.parametrize(
    "trouble",
    [
        {"results": [PASSED, suite.Result("t", "failed", "wrong", {})], "status": 1},
        {"results": [PASSED], "status": 3},
        {"results": [SKIPPED]},
        {"timings": timed("failed")},
        {"smoke": SMOKED | {"ok": False}},
        {"smoke": "not JSON"},
    ],
    ids=["a test", "pytest", "nothing ran", "our timing", "smoke", "no answer"],
)
def test_any_failure_fails_the_check(run, trouble):
    assert run(**trouble).exit_code == 1
    assert Path("check-gfx906.md").read_text().startswith("# check-gfx906 FAILED")


def test_the_first_starts_check_is_its_quick_part(run, tmp_path, monkeypatch):
    (tmp_path / "card.json").write_text(
        json.dumps({"fails": [["attention", "VLLM_GFX_STOCK_ATTENTION=1", "wrong"]]})
    )
    monkeypatch.setenv("MOCK_CARD", str(tmp_path / "card.json"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(
        "_VLLM_GFX_CARD", shlex.join([sys.executable, str(ROOT / "tests/tool/launch/mock_card.py")])
    )
    done = run()
    assert done.exit_code == 1 and "| attention | the default | gave a wrong result |" in done.stdout


def test_it_says_at_the_top_when_ours_is_slower(run):
    done = run(timings=timed("slower"))
    assert done.exit_code == 0
    assert done.stdout.splitlines()[2] == (
        "- **Our gemm is slower than stock** in 1 of 1 cases. `VLLM_GFX_STOCK_GEMM=1` gives stock."
    )


def test_the_report_has_no_secret_and_no_name(run, seen, monkeypatch):
    for name, value in {"HOME": "/home/ada", "LOGNAME": "ada", "HF_TOKEN": "opaque"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(platform, "node", lambda: "attic.example")
    private = ["/home/ada", "ada@", "attic", "hunter2", "hf_abcdefghijklmnopq", "1f2e3d4c5b6a"]
    private += ["_ada", "example", "192.0.2.7"]
    text = (
        "/home/ada/x ada@attic https://me:hunter2@example.org hf_abcdefghijklmnopq GPU-1f2e3d4c5b6a faulted "
        "in /tmp/torchinductor_ada/a.py at tcp://192.0.2.7:29500"
    )
    done = run("--json", results=[suite.Result("t", "failed", text, {})], smoke=SMOKED | {"log_tail": [text]})
    for report in (done.stdout, Path("check-gfx906.md").read_text()):
        assert report.count("faulted") == 2
        assert [word for word in private if word in report] == []
    assert "HF_TOKEN" not in seen[0]


def test_text_from_a_failure_stays_text(run):
    smoke = SMOKED | {"checks": [{"name": "chat", "status": "failed", "detail": "a | <b>\n[c](d) *e*"}]}
    report = run(results=[suite.Result("t", "failed", "```\n# x", {})], smoke=smoke).stdout
    assert r"| chat | failed | a \| \<b\> \[c\](d) \*e\* |" in report
    assert "````\n```\n# x\n````" in report


@pytest.mark.parametrize(
    "flags",
    [("--target", "cpu"), ("--source", "bin"), ("--model", "absent"), ("--report", "absent/report.md")],
    ids=lambda flags: flags[0],
)
def test_a_wrong_call_is_refused_before_any_work(run, seen, flags):
    done = run(*flags)
    assert (done.exit_code, seen) == (2, [])
    assert flags[0] in done.stderr


def test_an_interrupted_check_keeps_what_it_finished(run):
    def interrupted():
        raise KeyboardInterrupt

    assert run(timings=interrupted).exit_code == 1
    report = Path("check-gfx906.md").read_text()
    assert report.startswith("# check-gfx906 FAILED") and "did not get to its end" in report
    assert "| card.test_a::test_b | 1 | 0 | 0 |" in report


def test_a_report_that_cannot_be_saved_is_still_printed(run):
    done = run("--report", "/dev/full")
    assert (done.exit_code, "Cannot write /dev/full" in done.stderr) == (1, True)
    assert done.stdout.startswith("# check-gfx906 passed")


def test_a_step_has_a_time_limit(run, monkeypatch):
    Path("bin/vllm-gfx").write_text("#!/bin/sh\nsleep 120\n")
    monkeypatch.setattr(asked, "SECONDS", 0.2)
    assert "vllm-gfx serve was stopped after 0.2 seconds" in run().stdout


def test_the_report_is_written_with_no_name_in_it_when_nobody_reads_the_output(run, monkeypatch):
    monkeypatch.setenv("LOGNAME", "adalovelace")
    long = "x" * (asked.COMPLAINT_CHARACTERS - len("lovelace/a.py \n"))  # The cut falls inside the name.
    Path("bin/vllm-gfx").write_text(f"#!/bin/sh\necho /tmp/torchinductor_adalovelace/a.py {long} >&2\n")
    reader, writer = os.pipe()
    os.close(reader)
    call = [sys.executable, "-m", "vllm_gfx_card", "--target=gfx906", "--source=source", "--model=a model"]
    assert subprocess.call(call, stdout=writer, stderr=writer) == 1
    os.close(writer)
    report = Path("check-gfx906.md").read_text()
    assert "USER/a.py" in report and "lovelace" not in report
