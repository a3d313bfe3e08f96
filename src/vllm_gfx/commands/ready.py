"""vllm-gfx ready"""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable

import click

from vllm_gfx.launch import hub_cache
from vllm_gfx.smoke import kinds, tool_call, typed
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.interrupt import interruptible
from vllm_gfx.smoke.transport import Failure

STOP_SECONDS = 30


def is_running(pid: int) -> bool:
    """/proc will not do: a hardened unit hides its processes even from each other."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


async def stop(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        for _ in range(STOP_SECONDS):
            await asyncio.sleep(1)
            os.kill(pid, 0)
        os.kill(pid, signal.SIGKILL)


async def ask(client: Client) -> str:
    """A tool call that goes wrong is only reported, since a restart would not mend it."""
    await client.choose(None)
    kind = await kinds.discover(client, needs_chat=False)
    if kind != "chats":
        return kind
    try:
        await tool_call.check(client)
    except tool_call.NotTried:
        return kind
    except Failure as failure:
        await kinds.TRIALS[kind](client)  # The engine must have survived it.
        click.echo(client.shown(f"Warning: a tool call went wrong: {failure}"), err=True)
        return kind
    return "chats and calls tools"


def downloads(folder: str | None) -> Callable[[], object]:
    """A reading that changes whenever a download on this machine has moved."""
    roots = hub_cache.roots(folder)
    return lambda: [hub_cache.progress(root) for root in roots]


async def wait(
    client: Client, timeout: float, pid: int | None, progress: Callable[[], object], stops: bool
) -> None:
    def say(text: str) -> None:
        click.echo(client.shown(text), err=True)

    attempts = kinds.patiently(lambda: ask(client), timeout, say, if_away=True, progress=progress)
    answer = asyncio.create_task(attempts)
    try:
        while not (await asyncio.wait([answer], timeout=kinds.POLL_SECONDS / 2))[0]:
            if pid and not is_running(pid):
                raise Failure(f"process {pid} ended before the server answered")
        done = answer.result()
    except Failure as failure:
        say(f"Error: {client.url}: {failure}")
        if stops and pid and isinstance(failure, kinds.Late):
            await stop(pid)
        raise click.exceptions.Exit(1) from None
    click.echo(client.shown(f"{client.model} answers at {client.url}: it {done}"))


@click.command("ready")
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@click.option(
    "--timeout",
    type=typed.SECONDS,
    default=1800,
    show_default=True,
    help="Seconds, not counting a model's download.",
)
@click.option("--download-dir", help="The server's, if it was given one.")
@click.option("--pid", type=click.IntRange(1, 2**22), help="Give up as soon as this process has ended.")
@click.option("--stop", "stops", is_flag=True, help="Stop that process if it has not answered in time.")
def command(url: str, timeout: float, download_dir: str | None, pid: int | None, stops: bool) -> None:
    """Wait until a server answers a real request. Its key, if it has one, is in $VLLM_API_KEY."""
    key = typed.api_key(os.environ.get("VLLM_API_KEY"))
    client = Client(typed.base_url(url), key, timeout=None, use_proxy=False)
    if received := asyncio.run(interruptible(wait(client, timeout, pid, downloads(download_dir), stops))):
        sys.exit(128 + received)
