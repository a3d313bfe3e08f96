"""The real Gloo and torch's real stores, in a network of their own, on a host named after its LAN address."""

import subprocess
import sys

import pytest

from dev.setup import source
from tool.launch.private_network import listening, private_network
from vllm_gfx.launch import build, host, plan, request

GLOO = """
from torch import distributed
distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
"""
STORES = """
from unittest.mock import Mock
from vllm.distributed import parallel_state, utils
store = utils.create_tcp_store("127.0.0.1", 0, is_master=True, world_size=-1, wait_for_workers=False)
utils.create_tcp_store("127.0.0.1", store.port, is_master=False).set("a", "b")
assert store.get("a") == b"b"
group = utils.stateless_init_torch_distributed_process_group("127.0.0.1", 20001, 0, 1, "gloo")
parallel_state.init_world_group = lambda *_, **__: Mock(world_size=1)
parallel_state._node_count = lambda _: 1
parallel_state.init_distributed_environment(1, 0, "tcp://127.0.0.1:20002", 0, "gloo")
from vllm.v1.fault_tolerance.engine_core_sentinel import EngineCoreSentinel
recovered = Mock(**{"parallel_config.cpu_distributed_timeout_seconds": 60})
EngineCoreSentinel._rebuild_dp_store(recovered, "127.0.0.1", 20003, True, 1)
"""


def opened_by(program, **variables):
    planned = plan.plan(host.Host(), build.Build(("cpu",)), request.parse([], {}), {}).env
    env = {"PYTHONPATH": ":".join(sys.path), "VLLM_TARGET_DEVICE": "cpu", **planned, **variables}
    argv = [sys.executable, "-c", f"{program}\nprint('ready', flush=True); input()"]
    with (
        private_network(named="192.0.2.77"),
        subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
    ):
        assert b"ready\n" in process.stdout
        return listening()


def opened_by_stores(without=()):
    return opened_by(STORES, PYTHONPATH=":".join([str(source.patched(["cpu"], without)), *sys.path]))


def test_vllms_stores_listen_on_loopback():
    """And so do the two Gloo groups that meet through them."""
    assert opened_by_stores() == {"127.0.0.1"}


def test_without_the_plans_variable_gloo_listens_on_the_lan():
    assert opened_by(GLOO, GLOO_SOCKET_IFNAME="") == {"192.0.2.77"}


@pytest.mark.slow
def test_without_the_patch_the_stores_listen_everywhere():
    assert opened_by_stores(without=["stores-on-loopback"]) & {"::", "0.0.0.0"}
