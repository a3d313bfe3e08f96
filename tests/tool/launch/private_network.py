"""torch.distributed and Ray listen on every address, so their tests get a network that has only loopback."""

import contextlib
import ctypes
import fcntl
import shutil
import socket
import struct
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest

CLONE_NEWNET, CLONE_NEWUTS, SIOCSIFFLAGS, SIOCSIFADDR = 0x40000000, 0x04000000, 0x8914, 0x8916
LAN, CLUSTER = "192.0.2.77", "198.51.100.1"
IP = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")


def set_loopback(is_up):
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", is_up))


def take_name(address):
    """As on a host whose name resolves to its address on the LAN."""
    with socket.socket() as control:
        request = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
        fcntl.ioctl(control, SIOCSIFADDR, request)
    socket.sethostname(address)


def listening():
    """The addresses on which anything in this thread's network accepts TCP connections."""
    tables = Path("/proc/thread-self/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    packed = [bytes.fromhex(row[1].partition(":")[0]) for row in rows if row[3] == "0A"]
    return {
        str(ip_address(b"".join(each[i : i + 4][::-1] for i in range(0, len(each), 4)))) for each in packed
    }


@contextlib.contextmanager
def private_network(named=None):
    """For this thread and the processes that it starts."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outer, open("/proc/thread-self/ns/uts") as outer_name:
        if libc.unshare(CLONE_NEWNET | CLONE_NEWUTS):
            pytest.skip(
                "a network namespace cannot be made here; try root or `unshare --map-root-user --net`"
            )
        try:
            set_loopback(True)
            if named:
                take_name(named)
            yield
        finally:
            libc.setns(outer.fileno(), CLONE_NEWNET)
            libc.setns(outer_name.fileno(), CLONE_NEWUTS)


def ip(*commands):
    for command in commands:
        subprocess.run([IP, *command.split()], check=True)


def two_networks():
    """Gives this thread's network a default route through `lan`, and a second interface named `cluster`."""
    if not IP:
        pytest.skip("this needs `ip`, of iproute2")
    for name, address in (("lan", LAN), ("cluster", CLUSTER)):
        ip(f"link add {name} type veth peer name {name}-far", f"address add {address}/24 dev {name}")
        ip(f"link set {name} up", f"link set {name}-far up")
    ip("route add default dev lan")
    socket.sethostname(LAN)
