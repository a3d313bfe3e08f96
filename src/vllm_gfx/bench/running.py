"""Measures a server that is already running, through the OpenAI API alone.

`vllm bench serve` needs the model's tokenizer, which a GGUF file behind llama.cpp does not give it. Here the
server counts the tokens itself.
"""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import Any

from vllm_gfx.bench import sanity
from vllm_gfx.bench.measure import Limits, now
from vllm_gfx.bench.results import Run, Speed
from vllm_gfx.bench.suite import Load
from vllm_gfx.smoke import kinds, other_checks
from vllm_gfx.smoke.checks import together
from vllm_gfx.smoke.client import Client, chunks
from vllm_gfx.smoke.transport import MOST_BYTES, Body, Failure

CASE = "server"
WORDS = (
    "time year people way day man thing woman life child world school state family student group country hand "
    "part place case week company system program question work night point home water room mother area money"
)
"""Common enough to be one token each."""


@dataclass(frozen=True)
class Answer:
    first_seconds: float
    seconds_per_token: float
    input_tokens: int
    output_tokens: int


def arrivals(events: list[tuple[float, Any]], made: int) -> list[tuple[float, int]]:
    """When tokens came, and how many had come by then. A chunk may hold none, or several.

    Where the server does not count them in each chunk, they are shared out by the length of the text.
    """
    events = [(seconds, chunk) for seconds, chunk in events if chunk.get("choices")]
    if all(chunk.get("usage") for _, chunk in events):
        counts = [int(chunk["usage"]["completion_tokens"]) for _, chunk in events]
    else:
        events = [(seconds, chunk) for seconds, chunk in events if chunk["choices"][0].get("text")]
        ends = list(accumulate(len(chunk["choices"][0]["text"]) for _, chunk in events))
        spare = max(made - len(ends), 0)
        counts = [n + spare * end // ends[-1] for n, end in enumerate(ends, 1)]
    rises = zip(events, [0, *counts], counts, strict=False)
    return list({seconds: count for (seconds, _), before, count in rises if count > before}.items())


def read(body: Body) -> Answer:
    events = chunks(body)
    usage = next((chunk["usage"] for _, chunk in reversed(events) if chunk.get("usage")), None)
    if not usage:
        raise Failure("the stream has no `usage`, so its tokens cannot be counted")
    given, made = int(usage["prompt_tokens"]), int(usage["completion_tokens"])
    if made < 2:
        raise Failure("the answer was too short to time; the server must honour `ignore_eos`")
    if made > MOST_BYTES:
        raise Failure("the server counts more tokens than it can have sent")
    if not (came := arrivals(events, made)):
        raise Failure("the stream has no text, so its tokens cannot be timed")
    (began, first), (ended, last) = came[0], came[-1]
    if ended == began:
        raise Failure("the whole answer came at once; a proxy may be holding back the stream")
    return Answer(began, (ended - began) / (last - first), given, made)


async def ask(client: Client, load: Load, count: int) -> list[Answer]:
    """No two prompts are alike, even in two runs, so that none is in the server's prefix cache."""
    places = asyncio.Semaphore(load.concurrency)

    async def one() -> Answer:
        async with places:
            return await client.post(
                "/v1/completions",
                read,
                prompt=" ".join(random.choices(WORDS.split(), k=load.input_tokens)),
                max_tokens=load.output_tokens,
                temperature=0,
                ignore_eos=True,
                stream=True,
                stream_options={"include_usage": True, "continuous_usage_stats": True},
            )

    return await together(one() for _ in range(count))


async def speed(client: Client, load: Load) -> Speed:
    await ask(client, load, load.warmups)
    began = time.perf_counter()
    answers = await ask(client, load, load.prompts)
    seconds, made = time.perf_counter() - began, sum(each.output_tokens for each in answers)
    return Speed(
        ttft_ms=1000 * median(each.first_seconds for each in answers),
        decode_tokens_per_s=1 / median(each.seconds_per_token for each in answers),
        input_tokens=sum(each.input_tokens for each in answers),
        output_tokens=made,
        details={"duration": seconds, "output_throughput": made / seconds},
    )


async def check(client: Client) -> None:
    kind = await kinds.discover(client)
    if kind == "chats":
        await sanity.check(client, vision=False)
    elif kind == "completes text":
        await other_checks.continuation(client)
    else:
        raise Failure(f"bench measures a model that writes text, and this one {kind}")


async def run(client: Client, load: Load, limits: Limits, progress: Callable[[str], None]) -> Run:
    started = now()
    try:
        async with asyncio.timeout(limits.step):
            progress("checking its answers")
            await check(client)
            progress("measuring speed")
            return Run(started, speed=await speed(client, load))
    except TimeoutError:
        return Run(started, error=f"the load took over {limits.step:g} s; see --step-timeout")
    except Failure as failure:
        return Run(started, error=client.shown(str(failure)))
