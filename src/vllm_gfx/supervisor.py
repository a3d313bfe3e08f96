"""A process supervisor: runs a command, and ends all its processes when it exits or our standard input closes.

The kernel closes a pipe however its writer dies, so this also cleans up after a parent that got SIGKILL.
A line on that pipe ends the command too, and is the number of seconds that it has to stop.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

GRACE_SECONDS = 10
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Ending:
    status: int | None
    """None if it ran past its limit."""
    output: str
    errors: str


@contextlib.contextmanager
def guarded(
    argv: Sequence[str | Path],
    log: IO[bytes],
    env: Mapping[str, str],
    errors: IO[bytes] | int | None = subprocess.STDOUT,
    cwd: Path | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command under the supervisor. On leaving, it and all that it started have ended."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, *argv],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=errors,
        env=env,
        cwd=cwd,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if (
                process.poll() == -signal.SIGKILL
            ):  # The supervisor itself was killed, so its work falls to us.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    *,
    shows_errors: bool = False,
    cwd: Path | None = None,
) -> Ending:
    """Runs a command under the supervisor, for a limited time."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        status = None
        with (
            guarded(argv, output, env, None if shows_errors else errors, cwd) as process,
            contextlib.suppress(subprocess.TimeoutExpired),
        ):
            status = process.wait(seconds)
        output.seek(0)
        errors.seek(0)
        return Ending(status, *(each.read().decode(errors="replace") for each in (output, errors)))


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def kill_descendants() -> None:
    """The children of each that dies become ours, even from another session, so this reaches them all."""
    while generation := psutil.Process().children():
        for child in generation:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        for child in generation:
            child.wait()


def main(argv: list[str]) -> int:
    """Returns the command's exit status as a shell gives it."""
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    stop: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: stop.append(received))
    command = subprocess.Popen(
        argv, stdin=subprocess.DEVNULL, preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    )
    while command.poll() is None and not stop and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    told = sys.stdin.readline() if select.select([sys.stdin], [], [], 0)[0] else ""
    command.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        command.wait(float(told or GRACE_SECONDS))
    command.kill()
    status = command.wait()
    kill_descendants()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
