"""Lets SIGTERM and SIGHUP interrupt a program as Ctrl-C does, so that it cleans up and keeps what it has."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import NoReturn


class Terminated(KeyboardInterrupt):
    """Its argument is the signal."""


def terminate(number: int, _frame: object) -> NoReturn:
    raise Terminated(number)


@contextlib.contextmanager
def interrupting() -> Iterator[None]:
    """Unless the block catches KeyboardInterrupt, the process then ends by that signal, as systemd expects."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    try:
        with contextlib.ExitStack() as stack:
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, terminate))
            yield
    except Terminated as error:
        if error.args[0] not in numbers:
            raise
        signal.raise_signal(error.args[0])
        sys.exit(128 + error.args[0])  # A container's first process outlives it.
