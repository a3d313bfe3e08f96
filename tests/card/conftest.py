import json
import shlex
import sys

import pytest
from click.testing import CliRunner

from dev.fake_gpu import mock_host
from vllm_gfx import cli
from vllm_gfx.card import runner, worker

CARDS = {"gfx906": mock_host.MI50, "gfx1201": mock_host.RX_9070}


@pytest.fixture
def interpreted(tmp_path, monkeypatch):
    """Runs a command of the tool on a mock host, whose card is the interpreter. It returns the JSON."""
    monkeypatch.setattr(runner, "MOST_WORKERS", 1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(target, command, *words):
        root = mock_host.write(tmp_path / target, CARDS[target])
        (root / "var/lib/vllm-gfx.cards").mkdir(parents=True, exist_ok=True)
        monkeypatch.setattr("vllm_gfx.files.cache", lambda _: tmp_path / "cache")
        env = {worker.COMMAND: shlex.join([sys.executable, "-m", "dev.fake_gpu.card", target])}
        words = [command, "--json", f"--sysroot={root}", f"--targets={target}", *map(str, words)]
        return json.loads(CliRunner().invoke(cli.main, words, env=env, catch_exceptions=False).stdout)

    return run
