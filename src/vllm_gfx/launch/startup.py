"""For a service: starts in turn with the other servers on a GPU, and stops a start that hangs.

The service manager cannot do either without making the boot wait for the model.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

from vllm_gfx.launch import exposure, listener
from vllm_gfx.launch.request import Request

LOOPBACK_OF = {"": listener.LOOPBACK, "0.0.0.0": listener.LOOPBACK, "::": "::1"}


@contextlib.contextmanager
def turn(locks: Sequence[Path]) -> Iterator[list[int]]:
    """vLLM measures the free memory as it starts, and another start meanwhile would spoil that."""
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in sorted(set(locks))]
        for file in files:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                click.echo(f"vllm-gfx: waiting for the server that holds {file.name} to be ready", err=True)
                fcntl.flock(file, fcntl.LOCK_EX)
        yield [file.fileno() for file in files]


def watch(request: Request, seconds: int, locks: Sequence[int], environ: Mapping[str, str]) -> None:
    """Leaves `vllm-gfx ready` running beside this process. It keeps the locks until the server has answered."""
    address = listener.address(request)
    if not address or not address[1] or request.has("--ssl-certfile", "--grpc"):
        return
    host = LOOPBACK_OF.get(address[0], address[0])
    url = f"http://[{host}]:{address[1]}" if ":" in host else f"http://{host}:{address[1]}"
    ready = [sys.executable, "-P", "-m", "vllm_gfx", "ready", f"--url={url}", f"--timeout={seconds}"]
    ready += [f"--pid={os.getpid()}", "--stop"]
    if folder := request.text("--download-dir"):
        ready.append(f"--download-dir={folder}")
    key = {exposure.KEY_VARIABLE: typed} if (typed := request.text("--api-key")) else {}
    # The shell ends at once, so that vLLM does not inherit a child that it would never wait for.
    subprocess.run(
        ["/bin/sh", "-c", '"$@" &', "sh", *ready], env={**environ, **key}, pass_fds=locks, check=True
    )
