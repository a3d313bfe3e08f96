"""vllm-gfx ready"""

import asyncio
import contextlib
import os
import sys

import click

from vllm_gfx.smoke import kinds, tool_call, typed
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.interrupt import interruptible
from vllm_gfx.smoke.transport import Failure


def is_running(pid: int) -> bool:
    """/proc will not do: a hardened unit hides its processes even from each other."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


async def ask(client: Client) -> str:
    await client.choose(None)
    kind = await kinds.discover(client)
    if kind == "chats":
        with contextlib.suppress(tool_call.NotTried):
            await tool_call.check(client)
            return "chats and calls tools"
    return kind


async def wait(client: Client, timeout: float, pid: int | None) -> None:
    def say(text: str) -> None:
        click.echo(client.shown(text), err=True)

    answer = asyncio.create_task(kinds.patiently(lambda: ask(client), timeout, say, if_away=True))
    try:
        while not (await asyncio.wait([answer], timeout=kinds.POLL_SECONDS / 2))[0]:
            if pid and not is_running(pid):
                raise Failure(f"process {pid} ended before the server answered")
        done = answer.result()
    except Failure as failure:
        raise click.ClickException(client.shown(f"{client.url}: {failure}")) from None
    click.echo(client.shown(f"{client.model} answers at {client.url}: it {done}"))


@click.command("ready")
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@click.option("--timeout", type=typed.SECONDS, default=1800, show_default=True, help="Seconds.")
@click.option("--pid", type=click.IntRange(1, 2**22), help="Give up as soon as this process has ended.")
def command(url: str, timeout: float, pid: int | None) -> None:
    """Wait until a server answers a real request. Its key, if it has one, is in $VLLM_API_KEY."""
    key = typed.api_key(os.environ.get("VLLM_API_KEY"))
    client = Client(typed.base_url(url), key, timeout=None, use_proxy=False)
    if received := asyncio.run(interruptible(wait(client, timeout, pid))):
        sys.exit(128 + received)
