"""Runs a command, and ends it and all its descendants when it exits or our standard input closes.

The kernel closes a pipe however its writer dies, so this also cleans up after a parent that got SIGKILL.
"""

import contextlib
import ctypes
import select
import signal
import subprocess
import sys

import psutil

GRACE_SECONDS = 10
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def kill_descendants() -> None:
    """The children of each that dies become ours, even from another session, so this reaches them all."""
    while generation := psutil.Process().children():
        for child in generation:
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
    command.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        command.wait(GRACE_SECONDS)
    command.kill()
    status = command.wait()
    kill_descendants()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
