"""torch.distributed and Ray listen on every address, so their tests get a network that has only loopback."""

import contextlib
import ctypes
import fcntl
import socket
import struct

import pytest

CLONE_NEWNET, SIOCSIFFLAGS = 0x40000000, 0x8914


def set_loopback(is_up):
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", is_up))


@contextlib.contextmanager
def private_network():
    """For this thread and the processes that it starts."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as outer:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip(
                "a network namespace cannot be made here; try root or `unshare --map-root-user --net`"
            )
        try:
            set_loopback(True)
            yield
        finally:
            libc.setns(outer.fileno(), CLONE_NEWNET)
