"""`vllm-gfx ready`, against a made-up server. tests/rehearsal runs it against the real one."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.smoke.server import LOOPBACK, free_port

MODELS = {"/v1/models": (200, {"data": [{"id": "made-up"}]})}


def ready(*words, **env):
    return CliRunner().invoke(main, ["ready", *map(str, words)], env=env)


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            made.seen.append((self.path, self.headers["Authorization"]))
            status, body = made.routes.get(self.path, (404, {}))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

    with HTTPServer((LOOPBACK, 0), Handler) as made:
        made.seen, made.url = [], f"http://{LOOPBACK}:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.mark.parametrize("route", ["/v1/completions", "/pooling"])
def test_it_has_the_model_run_with_the_key(server, route):
    server.routes = MODELS | {route: (200, {})}
    assert ready("--url", server.url, VLLM_API_KEY="made-up-key\n").exit_code == 0
    assert server.seen[-1] == (route, "Bearer made-up-key")


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        (MODELS | {"/v1/completions": (500, {})}, "answered 500"),
        ({"/v1/models": (200, {})}, "lists no model"),
    ],
)
def test_a_server_that_listens_but_cannot_answer_is_not_ready(server, routes, message):
    server.routes = routes
    outcome = ready("--url", server.url)
    assert outcome.exit_code == 1 and message in outcome.output


def test_it_reads_an_address_as_smoke_does_and_prints_no_secret(server):
    server.routes = MODELS | {"/v1/completions": (500, "bad made-up-key")}
    url = server.url.replace("http://", "me:made-up-password@") + "/v1"
    said = ready("--url", url, VLLM_API_KEY="made-up-key").output
    assert "answered 500" in said and "made-up-" not in said


def test_it_gives_up_at_the_timeout_or_when_the_server_has_ended():
    url = f"http://{LOOPBACK}:{free_port()}"
    assert "did not answer in 0.1 s" in ready("--url", url, "--timeout", 0.1).output
    with subprocess.Popen(["true"]) as ended:
        pass
    assert "ended before" in ready("--url", url, "--pid", ended.pid).output
