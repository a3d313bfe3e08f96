import os
import time

import click
import httpx

from vllm_gfx import redaction
from vllm_gfx.smoke import typed

POLL_SECONDS = 1
# A server has only the routes that its model can serve.
REQUESTS: dict[str, dict[str, object]] = {
    "/v1/completions": {"prompt": "Hello", "max_tokens": 1},
    "/pooling": {"input": "Hello"},
}


def ask(http: httpx.Client) -> str:
    """Has the model run once, where it takes text, and says what came of it."""
    model: str = http.get("/v1/models").raise_for_status().json()["data"][0]["id"]
    for route, body in REQUESTS.items():
        reply = http.post(route, json={"model": model, **body})
        if reply.status_code != httpx.codes.NOT_FOUND:
            reply.raise_for_status()
            return f"{model} answers"
    return f"{model} takes no text to try it with, and is listed"


def is_running(pid: int) -> bool:
    """/proc will not do: a hardened unit hides its processes even from each other."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@click.command("ready")
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=1800,
    show_default=True,
    help="Seconds.",
)
@click.option("--pid", type=click.IntRange(1, 2**22), help="Give up as soon as this process has ended.")
def command(url: str, timeout: float, pid: int | None) -> None:
    """Wait until a server answers a real request. Its key, if it has one, is in $VLLM_API_KEY."""
    root, key = typed.base_url(url), typed.api_key(os.environ.get("VLLM_API_KEY"))
    shown, headers = redaction.text(root), {"Authorization": f"Bearer {key}"} if key else {}
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        if pid and not is_running(pid):
            raise click.ClickException(f"process {pid} ended before {shown} answered")
        try:
            with httpx.Client(base_url=root, headers=headers, timeout=left, trust_env=False) as http:
                click.echo(f"{ask(http)} at {shown}")
            return
        except httpx.TransportError:
            time.sleep(min(POLL_SECONDS, left))
        except httpx.HTTPStatusError as error:
            reply = error.response
            said = reply.text.replace(key, redaction.HIDDEN) if key else reply.text
            raise click.ClickException(
                f"{redaction.text(str(reply.url))} answered {reply.status_code}: {said[:300]}"
            ) from None
        except (ValueError, LookupError, TypeError) as error:
            raise click.ClickException(f"what answers at {shown} lists no model") from error
    raise click.ClickException(f"{shown} did not answer in {timeout:g} s")
