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


class Late(Failure):
    """The time limit has passed."""


async def discover(client: Client, needs_chat: bool = True) -> Kind:
    """Without `needs_chat`, a completion will do where the chat template refuses a bare greeting."""
    excused: Refused | None = None
    for kind, trial in TRIALS.items():
        try:
            await trial(client)
        except Refused as refusal:
            is_absent = refusal.status in NO_SUCH_ROUTE or "must provide a chat template" in str(refusal)
            is_excused = kind == "chats" and not needs_chat and refusal.status not in BUSY
            if not (is_absent or is_excused):
                raise
            excused = excused if is_absent else refusal
        else:
            return kind
    raise excused or Failure(
        f"{client.model} is listed, but there is no route for text, speech or embeddings"
    )


async def patiently(
    attempt: Callable[[], Awaitable[T]],
    limit: float,
    say: Callable[[str], None],
    *,
    if_away: bool = False,
    spent: float = 0,
    progress: Callable[[], object] = lambda: None,
) -> T:
    """Tries again while a proxy or the server says to wait, and tells `say` of each new reason.

    With `if_away` it also waits for something to listen. The limit bounds the whole wait, of which
    `spent` seconds are over. It starts again whenever `progress` gives a new value.
    """
    reasons: list[str] = []
    seen = progress()
    try:
        async with asyncio.timeout(limit - spent) as deadline:
            while True:
                if seen != (seen := progress()):
                    deadline.reschedule(asyncio.get_running_loop().time() + limit)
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
        raise Late("; last: ".join([f"it did not answer in {limit:g} s", *reasons])) from None
