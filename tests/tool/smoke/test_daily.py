"""`vllm-gfx chat` and `vllm-gfx status`, against mock servers. tests/engine runs them against a real one."""

import json
import os
import pty
import subprocess
import sys
from itertools import count

import pytest
from click.testing import CliRunner

from dev.fake_gpu import mock_host
from vllm_gfx.cli import main
from vllm_gfx.smoke import activity


def run(*words, stdin="", **env):
    return CliRunner().invoke(main, list(map(str, words)), input=stdin, env=env, catch_exceptions=False)


@pytest.fixture
def asked(routed):
    """The messages of each request. The server thinks, and then repeats the last in capitals."""
    seen = []

    def reply(request, handler):
        seen.append([each["content"] for each in request["messages"]])
        if seen[-1][-1] == "too long":
            return 400, "This model's maximum context length is 8"
        deltas = [{"reasoning": "hmm"}, *({"content": letter} for letter in seen[-1][-1].upper())]
        events = [json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas]
        stream = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
        handler.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{stream}".encode())

    routed.routes["/v1/chat/completions"] = reply
    return seen


def test_a_message_and_piped_text_get_one_answer_with_the_key(routed, asked):
    done = run(
        "chat", "--url", routed.url, "--system", "s", "é", "b", stdin="c\x1b\n", VLLM_API_KEY="mock-key"
    )
    assert asked == [["s", "é b\n\nc\x1b"]] and routed.seen[-1][1] == "Bearer mock-key"
    assert (done.exit_code, done.stdout) == (0, "É B\n\nC \n") and "hmm" in done.stderr


def test_an_argumentinal_keeps_the_conversation_but_not_a_refused_turn(routed, asked):
    ours, theirs = pty.openpty()
    os.write(ours, b"a\ntoo long\nb\n/clear\nc\n/bye\n")
    argv = [sys.executable, "-m", "vllm_gfx", "chat", "--url", routed.url]
    done = subprocess.run(argv, stdin=theirs, capture_output=True, text=True, timeout=120)
    os.close(ours), os.close(theirs)
    assert asked == [["a"], ["a", "A", "too long"], ["a", "A", "b"], ["c"]]
    assert done.returncode == 0 and "(/clear starts again)" in done.stderr


@pytest.mark.parametrize("command", [["chat", "hi"], ["status"]])
def test_a_missing_key_is_named(routed, command):
    routed.routes["/v1/models"] = lambda *_: (401, {})
    done = run(*command, "--url", routed.url)
    assert done.exit_code == 1 and "set $VLLM_API_KEY" in done.stderr


def test_status_adds_up_the_engines_and_reads_the_gpus(routed, tmp_path, monkeypatch):
    readings, clock = count(), count(step=2)

    def metrics(_, handler):
        values = {"generation_tokens_total": 500 + 30 * next(readings), "num_requests_running": 2}
        values |= {
            "kv_cache_usage_perc": 0.25,
            "prefix_cache_queries_total": 80,
            "prefix_cache_hits_total": 60,
        }
        lines = (
            f'vllm:{name}{{engine="{n}",model_name="a }} b"}} {values[name]}\n'
            for name in values
            for n in "01"
        )
        handler.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{''.join(lines)}".encode())

    listed = [{"id": "base", "max_model_len": 4096}, {"id": "adapter", "parent": "base"}]
    routed.routes |= {"/metrics": metrics, "/v1/models": lambda *_: {"data": listed}}
    monkeypatch.setattr(activity, "SAMPLE_SECONDS", 0)
    monkeypatch.setattr(activity, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    device = mock_host.write(tmp_path, mock_host.MI50, mock_host.RX_7900) / "sys/class/drm/renderD128/device"
    files = {"mem_info_vram_used": 20 << 30, "gpu_busy_percent": 97}
    for name, value in (
        files | {"hwmon/hwmon3/temp1_input": 61000, "hwmon/hwmon3/temp2_input": 74000}
    ).items():
        mock_host.put(device / name, value)
    words = ["status", "--url", routed.url, "--sysroot", tmp_path]
    assert run(*words).stdout.splitlines() == [
        "model  base, with a context of 4,096 tokens",
        "model  adapter, with a context of 4,096 tokens",
        "work   4 requests running, 0 waiting",
        "speed  30.0 tokens/s of output, 0 tokens/s of prompts",
        "cache  25% in use, 75% of prompt tokens found in it",
        "gpu 0  gfx906, 20.0 GiB of 32.0 GiB, 97% busy, 74 C",
        "gpu 1  gfx1100",
    ]
    del routed.routes["/metrics"]
    found = json.loads(run(*words, "--json").stdout)
    assert (found["running"], found["models"][0]["context"], found["gpus"][0]["celsius"]) == (None, 4096, 74)
