"""What llama-swap relies on, with the manual's own command and the real engine, while the Hub answers 429."""

import json
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil
import pytest
import yaml
from click.testing import CliRunner

from dev.setup import engine, small_models
from dev.setup.workspace import ROOT
from vllm_gfx.cli import main
from vllm_gfx.smoke.server import LOOPBACK, free_port

PATIENCE_SECONDS = 900


class BusyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(429)

    do_HEAD = do_GET


def command_of_the_manual(port):
    config = yaml.safe_load(
        re.search(r"(?s)```yaml(.*?)```", (ROOT / "docs/switching-models.md").read_text())[1]
    )
    line = config["macros"]["serve"].replace("${PORT}", str(port)).replace("${MODEL_ID}", "small")
    return [ROOT / "scripts/serve", small_models.CHAT, *shlex.split(line.removeprefix("vllm-gfx serve"))]


@pytest.fixture
def hub():
    with ThreadingHTTPServer((LOOPBACK, 0), BusyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOOPBACK}:{server.server_port}"
        server.shutdown()


def health(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False, timeout=None).status_code
    except httpx.TransportError:
        return None


@pytest.mark.slow
@pytest.mark.network
def test_it_takes_its_port_is_healthy_only_when_it_answers_and_stops_wholly(hub, env, tmp_path):
    engine.engine(), small_models.download()
    url = f"http://{LOOPBACK}:{(port := free_port())}"
    with (log := tmp_path / "log").open("wb") as output:
        variables = env | {"HF_ENDPOINT": hub, "no_proxy": LOOPBACK}
        server = subprocess.Popen(
            command_of_the_manual(port), env=variables, stdout=output, stderr=output, process_group=0
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while health(url) != 200:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        question = ["--system", "Answer in one short sentence.", "What is the capital of France?"]
        chat = CliRunner().invoke(main, ["chat", "--url", url, "--model", "small", *question])
        assert chat.exit_code == 0 and chat.stdout.strip(), chat.output
        status = json.loads(CliRunner().invoke(main, ["status", "--url", url, "--json"]).stdout)
        assert status["models"][0]["context"] > 1000 and status["cache_usage"] is not None
        assert "the Hub answered 429" in log.read_text()
        family = psutil.Process(server.pid).children(recursive=True)
    finally:
        os.killpg(server.pid, signal.SIGTERM)  # As llama-swap does.
        server.wait(PATIENCE_SECONDS)
    _, left = psutil.wait_procs(family, timeout=60)
    assert family and not [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
