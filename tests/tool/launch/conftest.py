"""Runs the commands on mock hosts, with none of this machine's variables."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from dev.fake_gpu import mock_host
from dev.fake_gpu.preloaded import Trials
from dev.setup.workspace import ROOT
from vllm_gfx import cli
from vllm_gfx.card import journal, runner, worker
from vllm_gfx.commands import serve as serve_command
from vllm_gfx.launch import build
from vllm_gfx.trial import process
from vllm_gfx_hardware.choice import FAST


@dataclass
class Outcome:
    status: int
    text: str
    stdout: str

    def __getitem__(self, key):
        return json.loads(self.stdout)[key]

    @property
    def indices(self):
        return [gpu["index"] for gpu in self["gpus"]]

    def value(self, flag):
        """What follows a flag in the command, or None if it is not there."""
        argv = self["argv"]
        assert argv.count(flag) <= 1
        return argv[argv.index(flag) + 1] if flag in argv else None

    def ids(self, severity):
        return [finding["id"] for finding in self["findings"] if finding["severity"] == severity]

    def finding(self, name):
        (found,) = [finding for finding in self["findings"] if finding["id"] == name]
        return found


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HSA_", "HIP_", "ROCR_", "CUDA_", "VLLM_", "HF_", "NCCL_", "OMP_", "PYTORCH_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)  # It reads its variables once.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "huggingface/hub"))
    monkeypatch.setattr(
        build, "sys", type("Isolated", (), {"path": [], "executable": str(tmp_path / "python")})
    )
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.fixture
def host(tmp_path):
    return lambda *cards, **rest: mock_host.write(Path(tempfile.mkdtemp(dir=tmp_path)), *cards, **rest)


@pytest.fixture
def run():
    """An exception that would be a traceback fails the test."""

    def invoke(*words, **env):
        result = CliRunner().invoke(cli.main, list(map(str, words)), env=env, catch_exceptions=False)
        return Outcome(result.exit_code, result.output, result.stdout)

    return invoke


def scope(root, targets):
    return ["--sysroot", root, *(["--targets", targets] if targets else [])]


@pytest.fixture
def serve(run):
    return lambda root, targets, *words, **env: run(
        "serve", "--dry-run", "--json", *scope(root, targets), *words, **env
    )


@pytest.fixture
def folder(tmp_path):
    """Writes a model's folder. A number makes a file of so many GiB, which takes no room."""

    def write(config, gib=None, files=None):
        path = Path(tempfile.mkdtemp(dir=tmp_path))
        weights = {"model.safetensors": gib} if gib else {}
        for name, content in {"config.json": json.dumps(config), **weights, **(files or {})}.items():
            mock_host.put(path / name, json.dumps(content) if isinstance(content, dict) else content)
            if isinstance(content, int | float):
                os.truncate(path / name, int(content * 2**30))
        return path

    return write


@pytest.fixture(scope="session")
def session_environment():
    """This machine's variables, which the engine's set-up needs."""
    return dict(os.environ)


@pytest.fixture(scope="session")
def trials(session_environment, tmp_path_factory):
    """For each target and value of --fast's variable, a process that has imported vLLM."""
    env = session_environment | {"HF_MODULES_CACHE": str(tmp_path_factory.mktemp("modules"))}
    with ExitStack() as stack:
        yield cache(lambda target, fast: stack.enter_context(Trials(target, env=env | {FAST: fast})))


@pytest.fixture
def answering(monkeypatch):
    """Has a function answer in the place of the trial's process. It returns a list that gets each question."""

    def install(answer):
        asked = []

        def run(_argv, question, *_):
            asked.append(question)
            return answer(question), True

        monkeypatch.setattr(process, "command", lambda *_: ["mock"])
        monkeypatch.setattr(process, "run", run)
        return asked

    return install


@pytest.fixture
def engine(answering, trials, monkeypatch):
    variables = {}
    asked, answer = (
        answering(lambda each: trials(each.target, variables.get(FAST, "0")).ask(each)),
        process.run,
    )

    def run(argv, question, environ, progress):
        variables[FAST] = environ.get(FAST, "0")
        return answer(argv, question, environ, progress)

    monkeypatch.setattr(process, "run", run)
    return asked


@pytest.fixture
def doctor(run):
    return lambda root, targets, **env: run("doctor", "--json", *scope(root, targets), **env)


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    def install(targets, patches=(), name="manifest.json", **versions):
        content = {"format": 1, "targets": targets, "profile": "cached", "patches": list(patches)}
        (tmp_path / name).write_text(json.dumps(content | {"versions": {"vllm": "0.36.0", **versions}}))
        monkeypatch.setenv("VLLM_GFX_MANIFEST", str(tmp_path / name))
        return str(tmp_path / name)

    return install


@pytest.fixture
def program(tmp_path):
    """Puts a mock Python program on PATH."""

    def install(name, source, python=sys.executable):
        mock_host.put(tmp_path / "bin" / name, f"#!{python}\n{source}")
        (tmp_path / "bin" / name).chmod(0o755)

    return install


class Launcher(subprocess.Popen):
    def __init__(self, words, env, log):
        self.log = log
        argv = [sys.executable, "-m", "vllm_gfx", "serve", *map(str, words)]
        with log.open("wb") as output:
            super().__init__(argv, env=env, stdout=output, stderr=output)

    def says(self, text):
        """Waits for it, and returns the whole log."""
        deadline = time.monotonic() + 300
        while True:
            has_ended = self.poll() is not None
            if text in (said := self.log.read_text()):
                return said
            assert not has_ended and time.monotonic() < deadline, said
            time.sleep(0.1)

    def fails_with(self, text):
        return bool(self.says(text)) and self.wait(300) == 1


@pytest.fixture
def spawn(tmp_path):
    """Starts `vllm-gfx serve` in the background."""
    started = []

    def start(*words, **env):
        env = os.environ | {"PYTHONPATH": str(ROOT / "src")} | env
        started.append(Launcher(words, env, tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield start
    for each in started:
        each.terminate()
        each.wait()


class MockCard:
    """An MI50 whose worker is mock_card.py. A start ends where it would become vLLM."""

    def __init__(self, root, script, run):
        self.root, self.script, self.run = root, script, run

    def does(self, **script):
        self.script.write_text(json.dumps(script))

    def boot(self):
        mock_host.put(self.root / journal.BOOT, uuid.uuid4())
        self.script.with_suffix(".resets").unlink(missing_ok=True)

    def tasks(self):
        """Those that it was given since the last call."""
        log = self.script.with_suffix(".log")
        found = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
        log.unlink(missing_ok=True)
        return found

    def __call__(self, command, *words, **env):
        quick = ["--skip-model-check"] * (command != "doctor")
        return self.run(command, "--json", *scope(self.root, "gfx906"), *quick, *words, **env)

    def serve(self, *words, **env):
        return self("serve", "--port=0", *words, **env)


@pytest.fixture
def card(host, run, program, tmp_path, monkeypatch):
    mock = MockCard(host(mock_host.MI50), tmp_path / "card.json", run)
    mock.does()
    mock.boot()
    program("vllm", "")
    monkeypatch.setattr(serve_command, "start", lambda *_: None)
    monkeypatch.setattr(serve_command, "program_findings", lambda _: ())
    monkeypatch.setattr(runner, "MOST_WORKERS", 2)
    monkeypatch.setattr(runner, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(os, "getloadavg", lambda: (0, 0, 0))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.setenv("MOCK_CARD", str(mock.script))
    monkeypatch.setenv(
        worker.COMMAND, shlex.join([sys.executable, "-S", str(Path(__file__).with_name("mock_card.py"))])
    )
    return mock
