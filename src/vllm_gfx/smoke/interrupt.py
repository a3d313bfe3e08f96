"""Ctrl-C, SIGTERM and SIGHUP as the cancellation of a task."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine


async def interruptible(work: Coroutine[None, None, None]) -> signal.Signals | None:
    """Does the work, or cancels it on a signal, lets it clean up, and returns that signal."""
    task, received = asyncio.create_task(work), []

    def interrupt(number: signal.Signals) -> None:
        received.append(number)
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    return received[0] if received else None
