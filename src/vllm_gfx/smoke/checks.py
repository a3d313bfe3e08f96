"""The checks for a model that chats. Each returns what it saw, or raises a Failure."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from vllm_gfx.smoke.client import Client, Reply
from vllm_gfx.smoke.transport import Failure

T = TypeVar("T")
Checks = dict[str, Callable[[Client], Awaitable[str]]]

FILLER = (
    "The river runs past the old mill.",
    "A farmer loads hay onto a cart.",
    "Clouds drift over the hills.",
    "The baker opens his shop at dawn.",
)
DOGS = ("Oscar", "Pepper", "Rocky", "Daisy", "Charlie", "Luna", "Bruno", "Molly")
OPEN_QUESTION = "Describe the sea in two sentences."

TIE_NATS = 0.5
"""Rounding, which varies with the batch, can swap two tokens this close: bf16 logits near 32 step by 0.25."""
LOGPROB_FLOOR = -9999.0
"""What vLLM sends for minus infinity."""
RUN = re.compile(r"(.{1,24}?)\1{7,}", re.DOTALL)


def recall(dog: str, distance: int) -> list[str]:
    """A question that needs no knowledge, only attention to a name `distance` sentences back.

    After the worked example even a 135M model has no near tie on its way to the name, so rounding cannot
    change the answer.
    """
    between = [FILLER[index % len(FILLER)] for index in range(distance)]
    return [
        "Ben has a cat named Felix. The bus is late. What is the name of Ben's cat?",
        "Ben's cat is named Felix.",
        " ".join([f"Anna has a dog named {dog}.", *between, "What is the name of Anna's dog?"]),
    ]


KNOWN_ANSWERS = {
    "Paris": ["What is the capital of France?"],
    "Tokyo": ["What is the capital of Japan?"],
    "Buddy": recall("Buddy", 20),
}


def says(reply: Reply, word: str) -> bool:
    return word.lower() in reply.text.lower()


def refuse_runs(text: str) -> None:
    if run := RUN.search(text):
        raise Failure(f"{run[1]!r} comes {len(run[0]) // len(run[1])} times in a row: {text!r}")


def expect(reply: Reply, word: str) -> None:
    if not says(reply, word):
        raise Failure(f"expected {word!r}, but the answer is {reply.text!r}")
    refuse_runs(reply.text)


def parts_at_a_tie(one: Reply, other: Reply) -> bool:
    """Whether, at the first token that differs, each reply rates the other's token nearly as high."""
    for ours, theirs in zip(one.tokens, other.tokens, strict=False):
        if ours.text != theirs.text:
            return all(
                abs(chosen.logprob - chosen.alternatives.get(rival.text, -math.inf)) <= TIE_NATS
                for chosen, rival in ((ours, theirs), (theirs, ours))
            )
    return False


async def together(requests: Iterable[Awaitable[T]]) -> list[T]:
    """Lets all of them end before it raises the first failure."""
    answers = []
    for answer in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers


async def known_answers(client: Client) -> str:
    for word, prompt in KNOWN_ANSWERS.items():
        expect(await client.ask(prompt), word)
    return ", ".join(KNOWN_ANSWERS)


async def repetition(client: Client) -> str:
    text = (await client.ask([OPEN_QUESTION])).text
    if not text.strip():
        raise Failure("the answer is empty")
    refuse_runs(text)
    return f"no run of one token in {len(text)} characters"


async def logprobs(client: Client) -> str:
    tokens = (await client.ask(recall(DOGS[0], 0), logprobs=True)).tokens
    if not tokens:
        raise Failure("the answer has no logprobs")
    for token in tokens:
        for text, value in [(token.text, token.logprob), *token.alternatives.items()]:
            if not LOGPROB_FLOOR < value < 1e-3:
                raise Failure(f"the token {text!r} has logprob {value}")
        if token.logprob < max(token.alternatives.values(), default=-math.inf) - TIE_NATS:
            raise Failure(f"greedy sampling chose {token.text!r}, which is not the likeliest token")
    return f"finite for {len(tokens)} tokens"


async def streaming(client: Client) -> str:
    prompt = recall(DOGS[1], 0)
    whole = await client.ask(prompt, logprobs=True)
    streamed = await client.ask(prompt, logprobs=True, stream=True)
    if not whole.text:
        raise Failure("the answer is empty")
    if streamed.text == whole.text:
        return "the same text as without streaming"
    if parts_at_a_tie(whole, streamed):
        return "the same tokens as without streaming, up to a tie between two"
    raise Failure(f"streamed {streamed.text!r}, but without streaming {whole.text!r}")


async def concurrency(client: Client) -> str:
    replies = await together(client.ask(recall(dog, index % 4)) for index, dog in enumerate(DOGS))
    for dog, reply in zip(DOGS, replies, strict=True):
        if crossed := [other for other in DOGS if other != dog and says(reply, other)]:
            raise Failure(f"the answer about {dog!r} has another request's {crossed[0]!r}: {reply.text!r}")
        expect(reply, dog)
    return f"{len(DOGS)} requests at once each got their own answer"


CHECKS: Checks = {
    "known-answers": known_answers,
    "repetition": repetition,
    "logprobs": logprobs,
    "streaming": streaming,
    "concurrency": concurrency,
}
