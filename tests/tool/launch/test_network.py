"""Which networks a group starts on, in a network namespace with two interfaces."""

import pytest

from dev.fake_gpu.mock_host import MI50, put
from tool.launch.private_network import CLUSTER, private_network, two_networks

GROUPS = {"nodes": "-pp 2 --nnodes 2 --master-addr", "replicas": "-dp 2 -dpl 1 --data-parallel-address"}


@pytest.fixture(params=GROUPS.values(), ids=GROUPS)
def group(request, host, serve):
    """Only the interface `cluster` can be WireGuard, and it is so by its entry in a mock sysfs."""

    def plan(head, *words, wireguard=False):
        put((root := host(MI50)) / "sys/class/net/cluster/uevent", "DEVTYPE=wireguard\n" * wireguard)
        return serve(root, "gfx906", "m", *request.param.split(), head, *words)

    with private_network():
        two_networks()
        yield plan


@pytest.mark.parametrize("head", [CLUSTER, "198.51.100.2"])
def test_a_group_needs_loopback_wireguard_or_the_users_word(group, head):
    assert group(head).ids("error") == ["network-not-private"]
    assert "through cluster" in group(head).finding("network-not-private")["message"]
    assert group(head, "--private-network").status == group(head, wireguard=True).status == 0
    assert group("127.0.0.1").status == 0


def test_wireguard_counts_only_if_the_route_to_the_head_uses_it(group):
    assert "through lan" in group("203.0.113.5", wireguard=True).finding("network-not-private")["message"]


@pytest.mark.parametrize("head", ["0.0.0.0", "::", "0"])
def test_a_head_on_every_address_is_refused(group, head):
    assert group(head, "--private-network").ids("error") == ["head-is-everywhere"]


def test_replicas_listen_on_the_network_of_their_head(host, serve):
    with private_network():
        two_networks()
        env = serve(host(MI50), "gfx906", "m", *GROUPS["replicas"].split(), "198.51.100.2")["env"]
    assert (env["VLLM_HOST_IP"], env["GLOO_SOCKET_IFNAME"]) == (CLUSTER, "cluster")
