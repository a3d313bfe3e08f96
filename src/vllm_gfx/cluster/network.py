"""The network between the machines of a group. Whoever can reach their sockets can run code on them."""

import contextlib
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from vllm_gfx import addresses, redaction
from vllm_gfx.findings import Finding
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import sysfs

PRIVATE = "--private-network"
ANY_PORT = 9


def head(request: Request) -> str | None:
    """The address at which the engine's machines meet, if there are several."""
    return request.text("--master-addr" if request.nodes > 1 else "--data-parallel-address")


def is_everywhere(host: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return any(each[4][0] in ("0.0.0.0", "::") for each in socket.getaddrinfo(host, None))
    return False


def own_address(peer: str) -> str | None:
    """The address from which this machine reaches another. Connecting a UDP socket sends nothing."""
    with contextlib.suppress(OSError, ValueError):
        family, kind, _, _, address = min(socket.getaddrinfo(peer, ANY_PORT, type=socket.SOCK_DGRAM))
        with socket.socket(family, kind) as asker:
            asker.connect(address)
            return str(asker.getsockname()[0])
    return None


def interface(address: str) -> str | None:
    import psutil  # Slow to import, and most starts have one machine.

    owners = psutil.net_if_addrs().items()
    return next((name for name, own in owners if address in [each.address for each in own]), None)


def is_wireguard(name: str, root: Path) -> bool:
    return "DEVTYPE=wireguard" in sysfs.text(root / "sys/class/net" / name / "uevent").split()


def settings(address: str) -> Iterator[Setting]:
    """Left alone, each library would guess which network to listen on."""
    why = "the engine listens only on the network that its machines meet on"
    yield Setting("VLLM_HOST_IP", address, why)
    if name := interface(address):
        yield Setting("GLOO_SOCKET_IFNAME", name, why)
        yield Setting("NCCL_SOCKET_IFNAME", f"={name}", why)


def findings(request: Request, environ: Mapping[str, str], is_private: bool, root: Path) -> Iterator[Finding]:
    has_no_token = environ.get("RAY_AUTH_MODE", "").lower() == "disabled"
    if request.nodes > 1 and request.uses_ray and has_no_token and not is_private:
        message = (
            "Ray listens on every address, so with no token whoever reaches this machine could run code."
        )
        fix = f"unset RAY_AUTH_MODE  # or, if a firewall admits only the other nodes, pass {PRIVATE}"
        yield Finding("ray-open", "error", message, fix)
    if not (peer := head(request)) or addresses.is_loopback(peer):
        return
    shown, address = redaction.word(peer), own_address(peer)
    if is_everywhere(peer):
        message = f"The head's address cannot be {shown}, which would open the group to every network."
        yield Finding("head-is-everywhere", "error", message, "# give the head's own IP address")
        return
    if address and addresses.is_loopback(address):
        message = f"{shown} means a loopback address here, which no other machine can reach."
        yield Finding("head-is-loopback", "warning", message, "# give --master-addr the head's IP address")
        return
    name = address and interface(address)
    if is_private or (name and is_wireguard(name, root)):
        message = "Whoever can reach a node on the group's network can run code on it."
        yield Finding("nodes-unauthenticated", "info", message)
        return
    route = f"is reached through {name}, which is not WireGuard" if name else "cannot be reached yet"
    message = f"The head, {shown}, {route}. Whoever can reach a node on that network could run code on it."
    fix = f"# join the machines with WireGuard; or, if only they can reach each other, pass {PRIVATE}"
    yield Finding("network-not-private", "error", message, fix)
