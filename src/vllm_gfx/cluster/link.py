"""A connection between the head's launcher and a worker's, which carries lines of JSON."""

import asyncio
import contextlib
import json
import socket
from typing import Any

SILENCE_SECONDS = 30
KEEPALIVE_SECONDS = 5


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, rank: int = 0) -> None:
        self.reader, self.writer = reader, writer
        self.rank = rank
        """Of the node at the other end."""
        self.address: str = writer.get_extra_info("sockname")[0]
        """Of this end."""
        self.peer: str = (writer.get_extra_info("peername") or ["a peer"])[0]
        # The kernel then notices a machine that vanishes, and a busy one is not taken for dead.
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, SILENCE_SECONDS * 1000)

    def send(self, **message: Any) -> None:
        if not self.writer.is_closing():
            self.writer.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any]:
        """Empty when the other end has gone, or is no launcher."""
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if isinstance(message := json.loads(await self.reader.readline()), dict):
                return message
        return {}

    @property
    def is_gone(self) -> bool:
        return self.reader.at_eof() or self.writer.is_closing()

    def turn_away(self, reason: str) -> None:
        self.send(failure=reason)
        self.close()

    def close(self) -> None:
        self.writer.close()
