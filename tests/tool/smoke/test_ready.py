"""`vllm-gfx ready`, against mock servers. tests/engine and tests/rehearsal run it against real ones."""

import contextlib
import socket
import subprocess
import threading
import time

import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.smoke import kinds
from vllm_gfx.smoke.server import LOOPBACK

TEXT = {"choices": [{"text": "hi"}]}


def ready(*words, **env):
    return CliRunner().invoke(main, ["ready", *map(str, words)], env=env, catch_exceptions=False)


@pytest.mark.parametrize(
    ("route", "answer", "kind"),
    [
        ("/v1/completions", TEXT, "completes text"),
        ("/v1/audio/transcriptions", {"text": "Hello"}, "transcribes"),
        ("/v1/embeddings", {"data": [{"embedding": [0.6, 0.8]}]}, "embeds"),
        ("/v1/rerank", {"results": [{"relevance_score": 0.5}]}, "reranks"),
        ("/pooling", {"data": [{"data": [[0.5]]}]}, "pools"),
    ],
)
def test_it_has_the_model_do_its_work_with_the_key(routed, route, answer, kind):
    routed.routes[route] = lambda *_: answer
    outcome = ready("--url", routed.url, VLLM_API_KEY="mock-key\n")
    assert (outcome.exit_code, outcome.stdout) == (0, f"mock answers at {routed.url}: it {kind}\n")
    assert routed.seen[-1] == (route, "Bearer mock-key")


@pytest.mark.parametrize(
    ("fault", "message"),
    [(None, "it chats\n"), ("tools", "calls tools"), ("tools-off-schema", "Warning: a tool call went wrong")],
)
def test_a_tool_call_is_tried_and_only_reported(serve, fault, message):
    outcome = ready("--url", serve(fault))
    assert (outcome.exit_code, message in outcome.output) == (0, True)


@pytest.mark.parametrize("status", [400, 500])
def test_a_template_that_refuses_a_greeting_is_no_failure_if_the_model_completes_text(routed, status):
    routed.routes["/v1/chat/completions"] = lambda *_: (status, "A system message is required")
    assert (
        "system message is required" in (outcome := ready("--url", routed.url)).output and outcome.exit_code
    )
    routed.routes["/v1/completions"] = lambda *_: TEXT
    assert ready("--url", routed.url).exit_code == 0


def test_an_engine_that_dies_of_the_tool_call_is_not_ready(routed):
    answers = iter([TEXT])
    routed.routes["/v1/chat/completions"] = lambda *_: next(answers, (500, "EngineDeadError"))
    assert ready("--url", routed.url).exit_code == 1


@pytest.mark.parametrize(("growth", "status"), [(1 << 16, 0), (0, 1)])
def test_the_time_limit_spares_only_a_download_that_moves(routed, tmp_path, monkeypatch, growth, status):
    monkeypatch.setattr(kinds, "POLL_SECONDS", 0.1)
    (blobs := tmp_path / "models--mock--model/blobs").mkdir(parents=True)
    answers = iter([(503, "")] * 25)

    def download(*_):
        with (blobs / "etag.0123abcd.incomplete").open("ab") as file:
            file.write(b"x" * growth)
        return next(answers, TEXT)

    routed.routes["/v1/completions"] = download
    assert ready("--url", routed.url, "--timeout", 2, "--download-dir", tmp_path).exit_code == status


@pytest.mark.parametrize(
    ("route", "answer", "message"),
    [
        ("/v1/completions", (500, {}), "HTTP 500"),
        ("/v1/completions", "<html>Sign in</html>", "not in the OpenAI format"),
        ("/v1/models", {"data": []}, "does not serve a model"),
        ("/v1/audio/transcriptions", (400, "Invalid or unsupported audio file."), "unsupported audio"),
        ("/v1/audio/transcriptions", {"text": " "}, "the transcript is empty"),
        ("/v1/embeddings", {"data": [{"embedding": [None, 1]}]}, "holds nan"),
        ("/v1/embeddings", {"data": [{"embedding": [0, 0]}]}, "all zeros"),
        ("/other", {}, "there is no route"),
    ],
)
def test_a_server_that_listens_but_cannot_answer_is_not_ready(routed, route, answer, message):
    routed.routes[route] = lambda *_: answer
    outcome = ready("--url", routed.url)
    assert (outcome.exit_code, message in outcome.output) == (1, True), outcome.output


def test_a_proxy_that_says_to_wait_is_waited_for(routed, monkeypatch):
    monkeypatch.setattr(kinds, "POLL_SECONDS", 0.01)
    answers = iter([(502, ""), (502, ""), (503, ""), TEXT])
    routed.routes["/v1/completions"] = lambda *_: next(answers)
    outcome = ready("--url", routed.url)
    assert (outcome.exit_code, outcome.stderr.count("Waiting: HTTP 50")) == (0, 2)


def test_the_time_limit_bounds_an_answer_that_never_ends(routed):
    def trickle(_, handler):
        with contextlib.suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while handler.wfile.write(b" "):
                time.sleep(0.02)

    routed.routes["/v1/models"] = trickle
    assert "did not answer in 0.3 s" in ready("--url", routed.url, "--timeout", 0.3).output


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (b"SSH-2.0-mock\r\n\r\n", "the connection failed"),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\n{", "the connection failed"),
        (b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain", "the connection failed"),
        (b"HTTP/1.0 302 Found\r\nLocation: /login\r\n\r\n", "it redirects to /login"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + b" " * (17 << 20), "is over 16 MiB"),
        (b"HTTP/1.0 500 Error\r\n\r\n" + b"=a:" * (5 << 20), "HTTP 500 from /v1/models: =a:"),
    ],
    ids=["not HTTP", "cut short", "not gzip", "a redirect", "huge", "a long error"],
)
def test_a_failure_of_the_transport_is_named_without_waiting(routed, sent, message):
    routed.routes["/v1/models"] = lambda _, handler: handler.wfile.write(sent) and None
    outcome = ready("--url", routed.url, "--timeout", 60)
    assert (outcome.exit_code, message in outcome.output, "Waiting" in outcome.output) == (1, True, False)


def test_https_to_a_server_with_no_tls_is_named():
    def plain(listener):
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=plain, args=[listener], daemon=True).start()
        url = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
        assert "use http://" in ready("--url", url, "--timeout", 60, SSL_CERT_FILE=None).output


def test_it_reads_an_address_as_smoke_does_and_prints_no_secret_or_escape(routed):
    def echo(_, handler):
        handler.wfile.write(b"HTTP/1.0 500 Error\r\n\r\nbad mock-key \x1b]0;title\x07")

    routed.routes["/v1/completions"] = echo
    url = routed.url.replace("http://", "me:mock-password@") + "/v1"
    said = ready("--url", url, VLLM_API_KEY="mock-key").output
    assert said.endswith("HTTP 500 from /v1/completions: bad ***\n") and "mock-" not in said


def test_it_gives_up_at_the_timeout_or_when_the_server_has_ended():
    with socket.socket() as ours, subprocess.Popen(["true"]) as ended:
        ours.bind((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{ours.getsockname()[1]}"
        assert "did not answer in 0.1 s" in ready("--url", url, "--timeout", 0.1).output
        ended.wait()
        assert "ended before" in ready("--url", url, "--pid", ended.pid).output
