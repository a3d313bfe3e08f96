"""The launcher with the real CPU engine."""

import contextlib
import json
import os
import signal
import subprocess
import time

import httpx
import psutil
import pytest

from dev.setup import engine, small_models
from dev.setup.workspace import ROOT
from tool.launch.private_network import CLUSTER, listening, private_network, two_networks
from vllm_gfx.explain.diagnose import diagnose
from vllm_gfx.smoke.server import free_port

PATIENCE_SECONDS = 900
TINY = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 256,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "max_position_embeddings": 2**21,  # More than the default KV cache holds.
}


def wait_until(condition, log, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.3)


def session(leader):
    """Every live process that a launcher started, even after its parent has gone.

    SPT_NOENV keeps a process that sets its title, as vLLM's do, from overwriting the mark.
    """
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("STARTED_BY_TEST") == leader.mark:
                found.append(process)
    return found


@pytest.fixture
def start(tmp_path, env):
    """Starts scripts/serve as a terminal would, in a process group of its own and with no supervisor."""
    engine.engine()
    started = []

    def launch(*words, **variables):
        log = tmp_path / f"{len(started)}.log"
        variables |= {"STARTED_BY_TEST": str(log), "SPT_NOENV": "1"}
        with log.open("wb") as output:
            process = subprocess.Popen(
                [ROOT / "scripts/serve", *map(str, words)],
                env=env | variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log, process.mark = log, str(log)
        started.append(process)
        return process

    yield launch
    for leader in started:
        for process in session(leader):
            with contextlib.suppress(psutil.Error):
                process.kill()
        leader.wait()


@pytest.fixture
def tiny(tmp_path):
    """The arguments for a random model. It needs no trial, which would import vLLM once more."""
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    return [tmp_path, "--load-format=dummy", "--skip-tokenizer-init", "--skip-model-check"]


def wait_for_health(server, port):
    def is_healthy():
        assert server.poll() is None, server.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    wait_until(is_healthy, server.log)


def complete(server, port, prompt):
    wait_for_health(server, port)
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 16, "ignore_eos": True}
    url = f"http://127.0.0.1:{port}/v1/completions"
    return httpx.post(url, json=body, timeout=PATIENCE_SECONDS, trust_env=False).raise_for_status().json()


@pytest.mark.parametrize("how", ["SIGTERM", pytest.param("Ctrl-C", marks=pytest.mark.slow)])
@pytest.mark.parametrize("when", ["serving", pytest.param("loading", marks=pytest.mark.slow)])
def test_a_stop_leaves_nothing_running_and_a_busy_port_is_reported(start, tiny, how, when):
    port = free_port()
    words = [*tiny, "--port", port]
    server = start(*words)
    wait_until(lambda: "EngineCore" in server.log.read_text() or server.poll() is not None, server.log)

    second = start(*words)
    assert second.wait(PATIENCE_SECONDS) == 1
    assert f"error: Port {port} is already in use" in second.log.read_text()
    assert "INFO" not in second.log.read_text()

    if when == "serving":
        assert complete(server, port, [1, 2, 3])["usage"]["completion_tokens"] == 16
    assert len(session(server)) > 1
    if how == "SIGTERM":
        server.terminate()
    else:
        os.killpg(server.pid, signal.SIGINT)
    wait_until(lambda: server.poll() is not None and not session(server), server.log)


@pytest.mark.slow
def test_a_dead_engine_is_a_failure(start, tiny):
    server = start(*tiny, "--port", port := free_port())
    complete(server, port, [1, 2, 3])
    (core,) = [process for process in session(server) if "EngineCore" in " ".join(process.cmdline())]
    core.kill()
    assert server.wait(PATIENCE_SECONDS) == 1
    with server.log.open("rb") as log:
        assert diagnose(log).findings


@pytest.mark.slow
@pytest.mark.parametrize("when", ["serving", "loading"])
def test_a_killed_server_leaves_nothing_running(start, tiny, when):
    server = start(*tiny, "--port", port := free_port())
    wait_until(lambda: "EngineCore" in server.log.read_text() or server.poll() is not None, server.log)
    if when == "serving":
        wait_for_health(server, port)
    assert len(session(server)) > 1
    server.kill()
    wait_until(lambda: not session(server), server.log, seconds=120)


@pytest.mark.slow
def test_of_two_servers_on_one_port_one_exits(start, tiny):
    words = [*tiny, "--port", port := free_port()]
    both = [start(*words), start(*words)]

    def is_decided():
        has_started = ["startup complete" in each.log.read_text() for each in both]
        return all(has_started) or any(each.poll() is not None for each in both)

    wait_until(is_decided, both[0].log)
    winner, loser = sorted(both, key=lambda each: each.poll() is not None)
    assert loser.poll() == 1 and "already in use" in loser.log.read_text()
    assert "EngineCore" not in loser.log.read_text()
    complete(winner, port, [1, 2, 3])
    winner.terminate()
    winner.wait()
    complete(start(*words), port, [1, 2, 3])  # The last connection still holds the port.


@pytest.mark.slow
def test_a_stream_of_responses_ends_with_an_error_when_the_engine_dies(start):
    words = [small_models.download(), "--max-model-len", "2048", "--kv-cache-memory-bytes", "100M"]
    server = start(*words, "--enforce-eager", "--port", port := free_port(), VLLM_API_KEY="mock-key")
    wait_for_health(server, port)
    (core,) = [process for process in session(server) if "EngineCore" in " ".join(process.cmdline())]
    asked, kinds = {"input": "Count to 1000.", "stream": True, "ignore_eos": True}, []
    with (
        httpx.Client(headers={"x-api-key": "mock-key"}, timeout=PATIENCE_SECONDS, trust_env=False) as client,
        client.stream("POST", f"http://127.0.0.1:{port}/v1/responses", json=asked) as stream,
    ):
        for line in stream.raise_for_status().iter_lines():
            if line == "event: response.output_text.delta" and line not in kinds:
                core.kill()
            kinds += [line] * line.startswith("event: ")
    assert kinds[-1] == "event: error"


@pytest.mark.slow
def test_two_nodes_answer_as_one_and_a_killed_worker_is_a_clear_failure(start):
    model = small_models.download()
    words = [model, "--dtype", "float32", "--max-model-len", "256", "--kv-cache-memory-bytes", "100M"]
    prompt = "The capital of France is"
    with private_network():
        alone = start(*words)
        expected = complete(alone, 8000, prompt)["choices"][0]["text"]
        alone.terminate()
        alone.wait()

        shared = [*words, "-pp", "2", "--nnodes", "2", "--master-addr", "127.0.0.1", "--probe"]
        head, worker = (start(*shared, "--probe-timeout", "600", "--node-rank", rank) for rank in (0, 1))
        assert complete(head, 8000, prompt)["choices"][0]["text"] == expected and "Paris" in expected

        (victim,) = [process for process in session(worker) if "Worker" in " ".join(process.cmdline())]
        victim.kill()
        for node in (head, worker):
            assert node.wait(PATIENCE_SECONDS) == 1
            assert "error: vllm on node 1 exited" in node.log.read_text()
        wait_until(lambda: not session(head) and not session(worker), head.log)


@pytest.mark.slow
@pytest.mark.parametrize("parallel", [[], ["-tp", "2"], ["-dp", "2"]], ids=str)
def test_every_socket_is_on_loopback(start, tmp_path, parallel):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    moe = {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", **experts}
    (tmp_path / "config.json").write_text(json.dumps(TINY | (moe if "-dp" in parallel else {})))
    with private_network(named="192.0.2.77"):
        # With this variable set at all, the CPU engine lets data-parallel ranks share a NUMA node.
        words = [tmp_path, "--load-format", "dummy", "--skip-tokenizer-init", *parallel]
        words += ["--data-parallel-coordinator-startup-timeout-seconds", PATIENCE_SECONDS]
        server = start(*words, VLLM_CPU_SIM_MULTI_NUMA="0")
        wait_for_health(
            server, 8000
        )  # The CPU engine starts experts over several ranks, but cannot run them.
        assert listening() == {"127.0.0.1"}


@pytest.mark.slow
def test_a_groups_sockets_are_only_on_the_network_that_it_met_on(start, tiny):
    words = [*tiny, "-pp", "2", "--nnodes", "2"]
    words += ["--master-addr", CLUSTER, "--private-network", "--probe", "--probe-timeout", PATIENCE_SECONDS]
    with private_network():
        two_networks()
        head, _ = (start(*words, "--node-rank", rank) for rank in (0, 1))
        seen = set()
        wait_until(lambda: seen.update(listening()) or "startup complete" in head.log.read_text(), head.log)
        assert seen | listening() == {"127.0.0.1", CLUSTER}
