"""Finds out what a served model does, by having it do so once."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from vllm_gfx.smoke.client import Client, generated
from vllm_gfx.smoke.transport import BUSY, Away, Failure, Refused

T = TypeVar("T")
Kind = Literal["chats", "completes text", "transcribes", "embeds", "reranks", "pools"]
NO_SUCH_ROUTE = (404, 405, 501)
POLL_SECONDS = 1

# A server has only the routes that its model can serve. An embedder has the last three, and a reranker two.
TRIALS: dict[Kind, Callable[[Client], Awaitable[object]]] = {
    "chats": lambda client: client.chat(["Hello"], generated, max_tokens=1),
    "completes text": lambda client: client.complete("Hello", 1),
    "transcribes": lambda client: client.transcribe(),
    "embeds": lambda client: client.embed(["Hello"]),
    "reranks": lambda client: client.rerank("Hello", ["Hello"]),
    "pools": lambda client: client.pool("Hello"),
}


async def discover(client: Client) -> Kind:
    for kind, trial in TRIALS.items():
        try:
            await trial(client)
        except Refused as refusal:
            if refusal.status not in NO_SUCH_ROUTE and "must provide a chat template" not in str(refusal):
                raise
        else:
            return kind
    raise Failure(f"{client.model} is listed, but there is no route for text, speech or embeddings")


async def patiently(
    attempt: Callable[[], Awaitable[T]],
    limit: float,
    say: Callable[[str], None],
    *,
    if_away: bool = False,
    spent: float = 0,
) -> T:
    """Tries again while a proxy or the server says to wait, and tells `say` of each new reason.

    With `if_away` it also waits for something to listen. The limit bounds the whole wait, of which
    `spent` seconds are over.
    """
    reasons: list[str] = []
    try:
        async with asyncio.timeout(limit - spent):
            while True:
                try:
                    return await attempt()
                except (Away, Refused) as failure:
                    if not (failure.status in BUSY if isinstance(failure, Refused) else if_away):
                        raise
                    reason = str(failure)
                    if [each.partition(":")[0] for each in reasons] != [reason.partition(":")[0]]:
                        say(f"Waiting: {reason}")
                    reasons = [reason]
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise Failure("; last: ".join([f"it did not answer in {limit:g} s", *reasons])) from None
