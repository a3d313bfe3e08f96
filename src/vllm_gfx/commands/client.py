"""vllm-gfx client"""

import asyncio
import os
from dataclasses import replace

import click
import httpx

from vllm_gfx import clients
from vllm_gfx.smoke import activity, typed
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Body, Failure, Refused


async def describe(client: Client, model: str | None, context: int | None) -> clients.Server:
    def read(body: Body) -> int | None:
        return {each.name: each.context for each in activity.models(body)}[client.model]

    await client.choose(model)
    if not client.model.isprintable():
        raise Failure("the model's name has a control character; choose another with --served-model-name")
    if not (context := context or await client.call("/v1/models", read)):
        raise Failure("it does not say how long its context is; pass --context")
    has_key = False
    try:
        await replace(client, api_key=None).models()
    except Refused:
        has_key = True
    return clients.Server(client.url, client.model, context, has_key)


@click.command("client")
@click.argument("program", type=click.Choice(list(clients.SETTINGS), case_sensitive=False))
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@click.option("--model", help="Which of its models. [default: the first]")
@click.option(
    "--context", type=click.IntRange(min=1), help="Its context in tokens, where a proxy hides that."
)
def command(program: str, url: str, model: str | None, context: int | None) -> None:
    """Print a program's settings for a running server. Its key, if it has one, is in $VLLM_API_KEY.

    For claude and open-webui they are shell commands, and for codex the top of ~/.codex/config.toml.
    """
    if httpx.URL(url := typed.base_url(url)).userinfo:
        raise click.BadParameter(f"leave out the password, and set ${clients.KEY}", param_hint="--url")
    client = Client(url, typed.api_key(os.environ.get(clients.KEY)), timeout=30)
    try:
        server = asyncio.run(describe(client, model, context))
    except Failure as failure:
        raise click.ClickException(client.shown(f"{url}: {failure}")) from None
    click.echo(clients.SETTINGS[program](server))
