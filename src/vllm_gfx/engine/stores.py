"""torch's TCPStore listens on every address, whatever host it is given. These keep one on that host."""

import errno
import socket
from urllib.parse import urlsplit

from torch.distributed import TCPStore  # type: ignore[attr-defined]


def listener(host: str, port: int) -> socket.socket | None:
    """None where the port is taken: torch has the error for that, or shares a store of its own there."""
    family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first.
    try:
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None


def for_rendezvous(url: str, rank: int) -> TCPStore | None:
    """While the result is held, torch's rendezvous at this address shares its server, and opens no other."""
    place = urlsplit(url)
    if rank or place.scheme != "tcp" or not place.hostname or not place.port:
        return None
    if (bound := listener(place.hostname, place.port)) is None:
        return None
    return TCPStore(
        place.hostname,
        place.port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=bound.detach(),
    )
