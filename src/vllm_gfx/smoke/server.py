"""A server of our own on a free loopback port, which does not outlive us."""

import asyncio
import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Away, Failure, HungUp, Unreachable
from vllm_gfx.supervisor import guarded

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.2
MOST_HANG_UPS = 25
"""A server that dies hangs up a few times, and one that expects TLS does so for ever."""
LAUNCHER = (sys.executable, "-P", "-m", "vllm_gfx", "serve")


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    name: str
    """Random for this run, as is the key, so that no other server can pass for this one."""
    api_key: str

    def death(self) -> str | None:
        status = self.process.poll()
        if status is None:
            return None
        number = -status if status < 0 else status - 128
        if number in list(signal.Signals):
            return f"the server was ended by {signal.Signals(number).name}"
        return f"the server exited with status {status}"

    async def ready(self, client: Client, limit: float) -> str:
        """Returns the model once this server, and no other, answers."""
        hang_ups = 0
        try:
            async with asyncio.timeout(limit):
                while not self.death():
                    try:
                        if self.name not in (served := await client.models()):
                            raise Failure("it serves other models")
                        return served[self.name]
                    except Away as away:
                        hang_ups += isinstance(away, HungUp)
                        if hang_ups > MOST_HANG_UPS and not self.death():
                            raise Failure("the server takes no plain HTTP: drop its --ssl-* flags") from None
                        await asyncio.sleep(POLL_SECONDS)
                    except Unreachable:
                        raise
                    except Failure as failure:
                        raise Failure(f"another server answers at {self.url}: {failure}") from failure
        except TimeoutError:
            raise Failure(f"the server was not ready in {limit:g} s; see --startup-timeout") from None
        raise Failure(self.death())


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def start(command: Sequence[str], log: IO[bytes], variables: Mapping[str, str] = {}) -> Iterator[Server]:
    """Starts a command that takes the flags of `vllm serve`, with these variables added to ours."""
    port, name, key = free_port(), f"smoke-{secrets.token_hex(4)}", f"sk-{secrets.token_hex(16)}"
    ours = ["--host", LOOPBACK, "--port", str(port), "--served-model-name", name, "--api-key", key]
    env = {
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        **variables,
    }
    with guarded([*command, *ours], log, env) as process:
        yield Server(process, f"http://{LOOPBACK}:{port}", name, key)
