"""Several launchers on loopback, with mock hosts and a mock engine. tests/engine has the real one."""

import contextlib
import json
import os
import re
import signal
import socket

import psutil
import pytest

from dev.fake_gpu.mock_host import MI50, RX_7900, RX_9070
from tool.launch.private_network import private_network, set_loopback
from vllm_gfx.cluster import identity, layout
from vllm_gfx.launch import request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.plan import Plan
from vllm_gfx.smoke.server import free_port

ENGINE = """
import json, os, sys, time
print("engine", json.dumps([os.getpid(), sys.argv[1:], dict(os.environ)]), flush=True)
time.sleep(600)
"""


@pytest.fixture
def ports():
    master = free_port()
    while (join := free_port()) == master:
        pass
    return ["--master-addr", "127.0.0.1", "--master-port", master, "--join-port", join]


@pytest.fixture
def node(spawn, host, program, manifest, ports):
    program("vllm", ENGINE)
    manifest(["gfx906", "gfx1100"], [{"name": "a", "sha256": "1"}])

    def start(rank, *words, nodes=2, card=MI50, **env):
        place = ["-pp", nodes, "--nnodes", nodes, "--node-rank", rank, "--port", free_port(), *ports]
        return spawn("--sysroot", host(card, card), "--skip-card-check", "m", *place, *words, **env)

    return start


def engine_of(launcher):
    return json.loads(re.search(r"^engine (.*)", launcher.says("}]\n"), re.MULTILINE)[1])


def test_head_and_workers_start_in_any_order(node):
    (early := node(2, "-tp", "2", nodes=3)).says("waiting for the head")
    head, late = node(0, "-tp=2", nodes=3), node(1, "-tp", "2", nodes=3, GLOO_SOCKET_IFNAME="mine")
    pids, argvs, envs = zip(*map(engine_of, (head, late, early)), strict=True)
    assert ["--headless" in argv for argv in argvs] == [False, True, True]
    assert [env["GLOO_SOCKET_IFNAME"] for env in envs] == ["lo", "mine", "lo"]
    assert {(env["HIP_VISIBLE_DEVICES"], env["VLLM_HOST_IP"]) for env in envs} == {("0,1", "127.0.0.1")}
    late.terminate()
    assert late.wait() == 0 and all(each.fails_with("error: node 1 was stopped") for each in (head, early))
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize("what", ["torch", "patch a", "architecture", "--dtype"])
def test_a_node_that_differs_is_refused_and_the_head_goes_on_waiting(node, manifest, what):
    head = node(0)
    patches = [{"name": "a", "sha256": "2" if what == "patch a" else "1"}]
    manifest(["gfx906", "gfx1100"], patches, "other.json", torch="2.14" if what == "torch" else None)
    words = ["--dtype", "half"] if what == "--dtype" else []
    worker = node(1, *words, card=RX_7900 if what == "architecture" else MI50)
    assert worker.fails_with(f"node 1 is refused, since it differs from the head in {what}")
    assert "\nengine " not in head.says(f"node 1 is refused, since its build or command differs: {what} is ")
    assert head.poll() is None


def compared(line, **env):
    words = f"m -pp 2 -n 2 --master-addr 127.0.0.1 {line}".split()
    made = Plan(Build(("cpu",), manifest={"targets": ["cpu"]}), request.parse(words, {}))
    return identity.of(made, layout.layout(made.request, None, 1), env)


@pytest.mark.parametrize(
    "line",
    [
        "-dcp 2",
        "--master-port 9",
        "-ep",
        "--max-num-seqs 2",
        "--disable-prefix-caching",
        "-cc.mode 0",
        "--a-new-flag",
    ],
)
def test_every_setting_is_compared(line):
    assert len(identity.unlike(compared(""), compared(line))) == 1


def test_but_not_a_spelling_or_what_concerns_one_machine():
    own = "-r 1 --port 1 --api-key k --hf-token t --device-ids 1 --download-dir d --gpu-memory-utilization .5 -tp 1"
    spelt = '--compilation_config {"mode":0} --no-enable-prefix-caching'
    assert compared(f"{own} {spelt}", NCCL_SOCKET_IFNAME="a") == compared(
        "-cc.mode=0 --disable-prefix-caching"
    )
    assert compared("", VLLM_PP_LAYER_PARTITION="1,3") != compared("")


def test_a_stranger_learns_nothing_and_idle_connections_keep_nobody_out(node, ports):
    (head := node(0, "--revision", "mock-revision")).says("waiting")
    address = ("127.0.0.1", ports[-1])
    for identity_sent in ("{}", '{"\\u001b[2J": 1}', "[" * 5000):
        with socket.create_connection(address) as stranger:
            stranger.sendall(f'{{"format": 2, "rank": 1, "identity": {identity_sent}}}\n'.encode())
            assert not re.search("mock|revision|gfx906|patch", stranger.makefile().read())
    assert "\x1b" not in head.says("127.0.0.1: node 1 is refused")
    psutil.Process(head.pid).rlimit(psutil.RLIMIT_NOFILE, (400, 400))
    with contextlib.ExitStack() as idle:
        for _ in range(500):
            idle.enter_context(socket.create_connection(address))
        assert all(map(engine_of, [node(1, "--revision", "mock-revision"), head]))


def test_of_two_nodes_with_one_rank_the_later_stays(node):
    """The head cannot tell this from a worker that returns while its old connection still looks alive."""
    head, first = node(0, nodes=3), node(1, nodes=3)
    head.says("node 1 has joined")
    second = node(1, nodes=3)
    assert first.fails_with("two nodes have --node-rank 1")
    assert all(map(engine_of, [node(2, nodes=3), second, head]))


DRAINING = """
import os, signal, sys, time
def stop(*_):
    mark = os.path.dirname(__file__) + "/worker-stopped"
    if "--headless" in sys.argv:
        open(mark, "w").close()
    else:
        time.sleep(float(os.environ["SECONDS_LEFT"]))
        print("drained", "alone" if os.path.exists(mark) else "together", flush=True)
    sys.exit()
signal.signal(signal.SIGTERM, stop)
"""


@pytest.mark.parametrize(
    ("stopped", "seconds"), [({0}, 1), ({1}, 1), ({0, 1}, 1), pytest.param({0}, 12, marks=pytest.mark.slow)]
)
def test_the_head_finishes_its_requests_while_the_worker_is_there(node, program, stopped, seconds):
    program("vllm", DRAINING + ENGINE)
    nodes = [node(rank, "--shutdown-timeout", "300", SECONDS_LEFT=str(seconds)) for rank in (0, 1)]
    assert all(map(engine_of, nodes))
    for rank in stopped:
        nodes[rank].terminate()
    assert [each.wait(300) for each in nodes] == [0 if rank in stopped else 1 for rank in (0, 1)]
    assert "drained together" in nodes[0].log.read_text()


def test_a_stray_connection_and_a_worker_that_restarts_do_no_harm(node, ports):
    (head := node(0, nodes=3)).says("waiting")
    (first := node(1, nodes=3)).says("waiting")
    head.says("node 1 has joined")
    first.terminate()
    first.wait()
    with socket.create_connection(("127.0.0.1", ports[-1])) as stray:
        stray.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert stray.recv(1) == b""
    assert all(map(engine_of, [head, node(1, nodes=3), node(2, nodes=3)]))


@pytest.mark.parametrize(("rank", "message"), [(0, "node 1 did not join"), (1, "the head did not start")])
def test_a_node_that_never_comes(node, rank, message):
    assert node(rank, "--join-timeout", "1").fails_with(message)


@pytest.mark.parametrize("victim", ["launcher", "engine"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_node_ends_the_other(node, victim, rank):
    nodes = [node(0), node(1)]
    engines = [psutil.Process(engine_of(each)[0]) for each in nodes]
    os.kill(nodes[rank].pid if victim == "launcher" else engines[rank].pid, signal.SIGKILL)
    message = (
        f"node {rank} was lost" if victim == "launcher" else f"vllm on node {rank} exited with status 137"
    )
    assert nodes[1 - rank].fails_with(f"error: {message}")
    assert nodes[rank].wait(300) == (137 if victim == "engine" else -signal.SIGKILL)
    assert not psutil.wait_procs(engines, timeout=120)[1]


@pytest.mark.slow
def test_a_network_that_goes_silent_ends_both(node):
    with private_network():
        nodes = [node(0), node(1)]
        assert all(map(engine_of, nodes))
        set_loopback(False)
        assert all(each.fails_with("was lost") for each in nodes)


@pytest.mark.parametrize(
    "line", ["-pp 2 -n 2", "-n 2 --master-addr 127.0.0.1", "-pp 2 -n 2 -r 2 --master-addr 127.0.0.1", "-r 1"]
)
def test_wrong_calls(host, serve, line):
    assert serve(host(MI50), "gfx906", *line.split()).status == 2


def test_the_probe_really_reduces_and_then_starts(spawn, program):
    program("vllm", ENGINE)
    launcher = spawn(
        "--targets", "cpu", "-tp", "2", "--probe", "--port", free_port(), GLOO_SOCKET_IFNAME="lo"
    )
    assert engine_of(launcher)[0] == launcher.pid and "the probe passed" in launcher.log.read_text()


def test_a_hang_becomes_advice(spawn, host, program, tmp_path):
    program("vllm", ENGINE)
    program("python", "import time; time.sleep(600)")
    words = ["--sysroot", host(RX_9070, RX_9070), "--targets", "gfx1201", "-tp", "2", "--port", free_port()]
    launcher = spawn(*words, "--probe", "--probe-timeout", "1", NCCL_PROTO="LL")
    assert launcher.fails_with("did not finish in 1 s\n    export NCCL_PROTO=Simple")
    assert "\nengine " not in launcher.log.read_text()
    assert not [
        each
        for each in psutil.process_iter(["cmdline"])
        if f"{tmp_path}/bin/python" in (each.info["cmdline"] or ())
    ]


def test_a_failed_probe_reaches_every_node(node, program):
    fail = "sys.argv[-2] == '3' and sys.exit('hipIpcGetMemHandle failed (mock)')"
    program("python", f"import sys, time; {fail}; time.sleep(600)")
    for each in [node(rank, "-tp", "2", "--probe") for rank in (0, 1)]:
        assert each.fails_with("probe on node 1 failed") and each.says("peer-to-peer fails here")
