"""`smoke` through the real launcher, with a mock `vllm` that leaves a stubborn worker behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import vllm_gfx
from tool.smoke import mock_vllm
from vllm_gfx import supervisor
from vllm_gfx.smoke import server


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Smoke:
    def __init__(self, folder, fault, *arguments):
        self.folder = folder
        (folder / "vllm").write_text(f"#!{sys.executable}\n{Path(mock_vllm.__file__).read_text()}")
        (folder / "vllm").chmod(0o755)
        env = {
            **os.environ,
            "PATH": f"{folder}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join([str(Path(vllm_gfx.__file__).parents[1]), *sys.path]),
            "TMPDIR": str(folder),
            "HF_HUB_OFFLINE": "1",
            "MOCK_FAULT": fault,
            "MOCK_RECORD": str(folder / "record.json"),
        }
        self.process = subprocess.Popen(
            [sys.executable, "-m", "vllm_gfx", "smoke", "--targets", "cpu", "--json", *arguments],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )

    @property
    def record(self):
        return json.loads((self.folder / "record.json").read_text())

    def logs(self):
        return list(self.folder.glob("*.log"))

    def survivors(self):
        return list(filter(is_running, self.record["pids"]))

    def wait_for_the_hang(self):
        eventually(lambda: any("hanging" in log.read_text() for log in self.logs()))

    def finish(self, status):
        output, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == status, output + errors
        assert "Traceback" not in errors
        assert self.survivors() == []
        return json.loads(output) if output else None


def failures(report):
    return {check["name"]: check["detail"] for check in report["checks"] if check["status"] == "failed"}


def test_a_healthy_server_gets_our_flags_and_leaves_nothing(tmp_path):
    flags = ["-cc.cudagraph_mode=NONE", "--hf_overrides", '{"a": "b c"}']
    smoke = Smoke(tmp_path, "none", "mock/model", *flags, "--api-key", "the-users-key")
    report = smoke.finish(0)
    assert (report["ok"], report["model"], report["log"], smoke.logs()) == (True, "mock/model", None, [])
    argv = "\0".join(smoke.record["argv"])
    assert "\0".join(["mock/model", *flags]) in argv
    assert "--host\x00127.0.0.1" in argv
    assert "the-users-key" not in argv


@pytest.mark.parametrize(("fault", "check"), [("dies-at-start", "ready"), ("dies-mid-request", "alive")])
def test_a_death_is_reported_with_the_first_error_in_the_log(tmp_path, fault, check):
    report = Smoke(tmp_path, fault).finish(1)
    assert failures(report)[check] == "the server exited with status 1"
    assert [finding["id"] for finding in report["findings"]] == ["no-code-for-gpu"]
    assert "invalid device function" in Path(report["log"]).read_text()


def test_a_silent_death_names_the_signal_and_shows_the_end_of_the_log(tmp_path):
    report = Smoke(tmp_path, "killed", "--log", tmp_path / "mine.log").finish(1)
    assert failures(report) == {"ready": "the server was ended by SIGKILL"}
    assert (report["log"], report["log_tail"][-1]) == (str(tmp_path / "mine.log"), "Loading weights")


def test_a_flag_that_vllm_refuses_is_a_wrong_call(tmp_path):
    assert "--no-such-flag" in Smoke(tmp_path, "bad-flag").finish(2)["findings"][0]["message"]


def test_another_server_on_our_port_is_not_taken_for_ours(tmp_path):
    assert "another server answers" in failures(Smoke(tmp_path, "impostor").finish(1))["ready"]


def test_a_start_has_a_time_limit(tmp_path):
    report = Smoke(tmp_path, "never-ready", "--startup-timeout", "8").finish(1)
    assert "not ready in 8 s" in failures(report)["ready"]


@pytest.mark.parametrize(
    ("fault", "number"),
    [
        ("never-ready", signal.SIGINT),
        ("hangs", signal.SIGINT),
        ("hangs", signal.SIGTERM),
        ("hangs", signal.SIGHUP),
    ],
)
def test_a_signal_leaves_nothing(tmp_path, fault, number):
    smoke = Smoke(tmp_path, fault)
    smoke.wait_for_the_hang()
    assert len(smoke.survivors()) == 3
    smoke.process.send_signal(number)
    assert smoke.finish(128 + number) is None


def test_sigkill_leaves_nothing(tmp_path):
    smoke = Smoke(tmp_path, "hangs")
    smoke.wait_for_the_hang()
    smoke.process.kill()
    eventually(lambda: not smoke.survivors())
    smoke.finish(-signal.SIGKILL)


def test_killing_the_supervisor_leaves_nothing_of_its_process_group(tmp_path):
    smoke = Smoke(tmp_path, "never-ready")
    smoke.wait_for_the_hang()
    os.kill(smoke.record["pids"][0], signal.SIGKILL)
    eventually(lambda: not smoke.survivors())
    assert failures(smoke.finish(1)) == {"ready": "the server was ended by SIGKILL"}


def test_a_server_that_ignores_sigterm_is_killed(tmp_path, monkeypatch):
    impatient = tmp_path / "supervisor.py"
    impatient.write_text(
        Path(supervisor.__file__).read_text().replace("GRACE_SECONDS = 10", "GRACE_SECONDS = 0.1")
    )
    monkeypatch.setattr(supervisor, "__file__", str(impatient))
    deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(120)"
    with (
        (tmp_path / "log").open("wb") as log,
        server.guarded([sys.executable, "-c", deaf], log, {}) as process,
    ):
        eventually((tmp_path / "log").read_text)
    assert process.returncode == 128 + signal.SIGKILL
