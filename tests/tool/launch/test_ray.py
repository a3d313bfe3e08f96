"""Two launchers with mock hosts and the real Ray, on a network that has only loopback."""

import os
import re
import subprocess
import tempfile

import httpx
import psutil
import pytest

from dev.fake_gpu.mock_host import MI50, RX_7900, put
from dev.setup import engine, small_models, wheels
from dev.setup.workspace import ROOT, digest, step
from tool.launch.private_network import private_network

RAY = ["--distributed-executor-backend", "ray"]
# Ray takes 127.0.0.1 to mean the machine's outer address.
ADDRESSES = ("127.0.0.2", "127.0.0.3")
MOCK_ENGINE = """
import ray, time
ray.init()
print("cluster", sorted(node["Resources"]["GPU"] for node in ray.nodes()), flush=True)
time.sleep(600)
"""
REAL_ENGINE = """
from vllm.entrypoints.cli.main import main
if __name__ == "__main__":
    main()
"""
# vLLM gives Ray nothing to count on the CPU, so this plugin makes each worker take a mock GPU.
PLATFORM = """
from vllm.platforms.cpu import CpuPlatform
class Platform(CpuPlatform):
    ray_device_key = "GPU"
"""
PLUGIN = {
    "mock_platform.py": PLATFORM,
    "mock_plugin.py": "def find(): return 'mock_platform.Platform'",
    "mock-0.dist-info/METADATA": "Name: mock\nVersion: 0",
    "mock-0.dist-info/entry_points.txt": "[vllm.platform_plugins]\nmock = mock_plugin:find",
}


def test_plans(host, serve):
    assert serve(host(MI50, MI50, RX_7900), "gfx906,gfx1100", *RAY, "-tp", "16").indices == [0, 1]
    assert serve(host(), "cpu", *RAY, "-tp", "16").ids("error") == ["ray-on-cpu"]


def test_with_no_token_even_a_group_on_loopback_needs_the_users_word(host, serve):
    group = [host(MI50), "gfx906", *RAY, "-pp", 2, "--nnodes", 2, "--master-addr", ADDRESSES[0]]
    assert serve(*group, RAY_AUTH_MODE="Disabled").ids("error") == ["ray-open"]
    assert serve(*group, "--private-network", RAY_AUTH_MODE="disabled").status == serve(*group).status == 0


@pytest.fixture(scope="module")
def with_ray():
    wanted = wheels.requirements(["ray"], less=engine.ENGINE_GROUPS)
    layers = [engine.engine(), engine.dependencies(), engine.torch()]
    return step("ray", digest(wanted, str(layers)), lambda out: wheels.create_venv(out, wanted, layers))


@pytest.fixture(scope="module")
def model():
    return small_models.download()


@pytest.fixture
def node(with_ray, spawn, host, program, tmp_path):
    def start(rank, *words, source=MOCK_ENGINE, gpus=2, **env):
        program("vllm", source, with_ray / "bin/python")
        place = ["-tp", gpus, "-pp", 2, "--nnodes", 2, "--node-rank", rank, "--master-addr", ADDRESSES[0]]
        env |= {"HOME": str(tmp_path), "RAY_TMPDIR": scratch, "VLLM_HOST_IP": ADDRESSES[rank]}
        env |= {"PATH": f"{tmp_path}/bin:{with_ray}/bin:{os.defpath}"}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1"}
        return spawn("--sysroot", host(*[MI50] * gpus), "--targets", "gfx906", *words, *RAY, *place, **env)

    # pytest's own folders have names too long for Ray's sockets.
    with private_network(), tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        yield start


@pytest.mark.slow
@pytest.mark.network
def test_with_no_token_the_plans_fix_makes_a_cluster_form_and_a_killed_raylet_ends_it(node, tmp_path):
    head, worker = node(0), node(1)
    assert head.fails_with("error: ray on node 0 exited") and worker.wait() == 1
    fix = re.search(r"no Ray token.*\n\s*(?:fix: )?(.*)", head.log.read_text())[1]
    subprocess.run(fix, shell=True, check=True, env={"HOME": tmp_path, "PATH": os.defpath})

    head, worker = node(0), node(1)
    assert "no Ray token" not in head.says("cluster [2.0, 2.0]")
    started = [child for each in (head, worker) for child in psutil.Process(each.pid).children(True)]
    (raylet,) = [child for child in psutil.Process(worker.pid).children(True) if child.name() == "raylet"]
    raylet.kill()
    assert all(each.fails_with("error: ray on node 1 exited") for each in (head, worker))
    assert not psutil.wait_procs(started, timeout=120)[1]


@pytest.mark.slow
@pytest.mark.network
def test_a_cluster_forms_with_authentication_off(node):
    head, _ = (node(rank, "--private-network", RAY_AUTH_MODE="disabled") for rank in (0, 1))
    assert "no Ray token" not in head.says("cluster [2.0, 2.0]")


@pytest.mark.slow
@pytest.mark.network
def test_two_tokens_end_both_nodes_and_are_explained(node, run):
    head, worker = (node(rank, RAY_AUTH_TOKEN=f"mock-token-{rank}") for rank in (0, 1))
    for each in (head, worker):
        assert each.fails_with("error: ray on node 1 exited") and "mock-token" not in each.log.read_text()
    assert "do not all have the same token" in run("explain", worker.log).text


@pytest.mark.slow
@pytest.mark.network
def test_vllms_ray_executor_answers_over_two_nodes_and_a_killed_worker_ends_both(model, node, tmp_path):
    for name, text in PLUGIN.items():
        put(tmp_path / "plugin" / name, text)
    words = [
        model,
        "--dtype=float32",
        "--max-model-len=256",
        "--kv-cache-memory-bytes=100M",
        "--enforce-eager",
    ]
    env = {
        "PYTHONPATH": f"{ROOT}/src:{tmp_path}/plugin",
        "RAY_AUTH_TOKEN": "mock",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    head, worker = (
        node(rank, *words, "--gpu-memory-utilization=.1", source=REAL_ENGINE, gpus=1, **env)
        for rank in (0, 1)
    )
    head.says("Application startup complete")
    body = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": 8}
    reply = httpx.post("http://127.0.0.1:8000/v1/completions", json=body, timeout=300, trust_env=False)
    assert "Paris" in reply.json()["choices"][0]["text"]

    (victim,) = [
        child
        for child in psutil.Process(worker.pid).children(True)
        if "Worker" in " ".join(child.cmdline()[:1])
    ]
    victim.kill()
    assert all(each.fails_with("error: vllm on node 0 exited") for each in (head, worker))
