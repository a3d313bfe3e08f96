"""Where the server will listen: on loopback unless told otherwise, and on a port that is free."""

import errno
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from vllm_gfx import redaction
from vllm_gfx.findings import Finding
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import sysfs

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 8000


def address(request: Request) -> tuple[str, int] | None:
    """None where this node has no TCP port to serve on."""
    if request.has("--headless") or request.text("--uds") or request.is_worker:
        return None
    host = (request.text("--host") or "") if request.has("--host") else LOOPBACK
    return host, request.integer("--port", DEFAULT_PORT, least=0)


def has_connections(port: int) -> bool:
    tables = sysfs.text(Path("/proc/net/tcp")) + "\n" + sysfs.text(Path("/proc/net/tcp6"))
    return bool(re.search(rf"^ *\d+: \w+:{port:04X} ", tables, re.MULTILINE))


def claim(server: socket.socket, place: tuple[str, int]) -> None:
    """A vLLM that is still loading has bound its port and does not listen yet, which SO_REUSEADDR would hide.

    So we use that option only where connections are listed, as they are just after a restart.
    """
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, has_connections(place[1]))
    server.bind(place)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)  # Its connections inherit this.


def availability(host: str, port: int, flag: str = "--port") -> Iterator[Finding]:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            claim(probe, (host, port))
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            message = f"Port {port} is already in use on {host or 'this machine'}."
            yield Finding(
                "port-in-use", "error", message, f"ss -tanp 'sport = :{port}'  # or pass another {flag}"
            )
        else:
            message = f"Cannot listen on {redaction.word(host)!r}, port {port}: {getattr(error, 'strerror', error)}."
            yield Finding("cannot-listen", "error", message, "ip -brief address  # this machine's addresses")
