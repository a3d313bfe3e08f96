"""vllm-gfx chat"""

import asyncio
import contextlib
import json
import os
import sys
from typing import Any

import click

from vllm_gfx import redaction
from vllm_gfx.smoke import typed
from vllm_gfx.smoke.client import Client, chunks
from vllm_gfx.smoke.transport import Failure, Refused

Message = dict[str, str]


class Printer:
    """Prints an answer as it arrives. Its thinking goes to standard error."""

    def __init__(self) -> None:
        self.unfinished_line = b""
        self.answer = ""
        self.is_thinking = self.was_cut_off = False

    def take(self, piece: bytes) -> None:
        *lines, self.unfinished_line = (self.unfinished_line + piece).split(b"\n")
        for line in lines:
            with contextlib.suppress(
                ValueError, LookupError, TypeError, AttributeError
            ):  # `chunks` judges it.
                self.show(json.loads(line.removeprefix(b"data:"))["choices"][0])

    def show(self, choice: dict[str, Any]) -> None:
        delta = choice["delta"]
        if thought := delta.get("reasoning") or delta.get("reasoning_content"):
            self.is_thinking = True
            click.secho(redaction.printable(thought), dim=True, nl=False, err=True)
        if text := delta.get("content"):
            if self.is_thinking:
                self.is_thinking = False
                click.echo(err=True)
            self.answer += text
            click.echo(redaction.printable(text), nl=False)
        self.was_cut_off = choice.get("finish_reason") == "length"


def answer(client: Client, messages: list[Message]) -> str:
    """Ctrl-C ends the answer, and keeps what there is of it."""
    printer = Printer()
    body = json.dumps({"model": client.model, "messages": messages, "stream": True})

    request = client.call(
        "/v1/chat/completions",
        chunks,
        on_piece=printer.take,
        content=body,
        headers={"Content-Type": "application/json"},
    )
    try:
        asyncio.run(request)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
    finally:
        if printer.answer or printer.is_thinking:
            click.echo()
    if printer.was_cut_off:
        click.echo("The answer was cut off at the server's limit.", err=True)
    return printer.answer


def converse(client: Client, opening: list[Message]) -> None:
    import readline  # noqa: F401  # It gives `input` its history and its editing keys.

    click.echo(client.shown(f"Chatting with {client.model}. /clear starts again, and /bye or Ctrl-D ends."))
    history = opening
    while True:
        try:
            line = input(">>> ").strip()
        except KeyboardInterrupt:
            click.echo()
            continue
        except EOFError:
            return click.echo()
        if line.lower() == "/bye":
            return
        if line.lower() == "/clear":
            history = opening
        elif line:
            asked = [*history, {"role": "user", "content": line}]
            try:
                history = [*asked, {"role": "assistant", "content": answer(client, asked)}]
            except Failure as failure:
                is_full = isinstance(failure, Refused) and "context" in str(failure)
                click.echo(client.shown(f"Error: {failure}" + " (/clear starts again)" * is_full), err=True)


@click.command("chat")
@click.argument("words", metavar="[MESSAGE]...", nargs=-1)
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@click.option("--model", help="Which of its models. [default: the first]")
@click.option("--system", help="The system prompt.")
def command(words: tuple[str, ...], url: str, model: str | None, system: str | None) -> None:
    """Chat with a running server in the terminal. Its key, if it has one, is in $VLLM_API_KEY.

    With a MESSAGE, or with text piped in, it prints one answer and ends.
    """
    client = Client(typed.base_url(url), typed.api_key(os.environ.get("VLLM_API_KEY")), timeout=30)
    opening = [{"role": "system", "content": system}] if system else []
    try:
        asyncio.run(client.choose(model))
        client = Client(client.url, client.api_key, timeout=None, model=client.model)
        if sys.stdin.isatty() and not words:
            return converse(client, opening)
        piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode(errors="replace")
        if not (text := "\n\n".join(filter(None, [" ".join(words), piped.strip()]))):
            raise click.UsageError("give a MESSAGE, or run it in a terminal")
        answer(client, [*opening, {"role": "user", "content": text}])
    except Failure as failure:
        raise click.ClickException(client.shown(f"{client.url}: {failure}")) from None
