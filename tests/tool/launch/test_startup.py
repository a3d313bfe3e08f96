"""--start-timeout and --start-lock, with a mock engine that answers once a file exists."""

import signal
import subprocess

import pytest

from dev.fake_gpu.mock_host import MI50
from vllm_gfx.smoke.server import free_port

ENGINE = """
import json, os, sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_known = self.path in os.environ["ROUTES"] and self.headers["Authorization"] == "Bearer mock-key"
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": "m"}], "choices": [{"text": "hi"}]}).encode())
    do_POST = do_GET
print("loading", flush=True)
while not os.path.exists(os.environ["GO"]):
    time.sleep(0.05)
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler).serve_forever()
"""


@pytest.fixture
def start(spawn, host, program, tmp_path):
    program("vllm", ENGINE)

    def launch(*words, routes="/v1/models /v1/completions"):
        scope = [
            "--sysroot",
            host(MI50),
            "--targets",
            "gfx906",
            "--skip-model-check",
            "--api-key",
            "mock-key",
        ]
        return spawn(*scope, "--port", free_port(), *words, GO=str(tmp_path / "go"), ROUTES=routes)

    return launch


def test_a_start_that_hangs_is_stopped(start):
    server = start("--start-timeout", 1)
    assert server.wait(120) == -signal.SIGTERM and "did not answer in 1 s" in server.log.read_text()


def test_a_server_that_only_dislikes_the_question_keeps_running(start, tmp_path):
    (tmp_path / "go").touch()
    (server := start("--start-timeout", 300, routes="/v1/models")).says("there is no route")
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(1)


def test_servers_with_one_lock_load_in_turn(start, tmp_path):
    (tmp_path / "lock").touch()
    words = ["--start-timeout", 300, "--start-lock", tmp_path / "lock"]
    (first := start(*words)).says("loading")
    assert "gpus" not in (second := start(*words)).says("waiting for the server that holds")
    (tmp_path / "go").touch()
    assert first.says("m answers at") and second.says("m answers at") and first.poll() is None
