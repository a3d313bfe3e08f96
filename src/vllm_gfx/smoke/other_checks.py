"""The checks for models that do not chat. Each returns what it saw, or raises a Failure."""

import math
import re

from vllm_gfx.smoke.checks import refuse_runs, together
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Failure

ANSWERS = {
    "What is the capital of France?": "Paris is the capital of France.",
    "How is bread made?": "Bread is made by baking a dough of flour, water and yeast in a hot oven.",
    "What do pandas eat?": "Pandas eat bamboo.",
}
QUESTIONS, PASSAGES = list(ANSWERS), list(ANSWERS.values())
LEAST_COSINE = 0.99
SCORE_TOLERANCE = 0.05
"""Both leave room for the rounding of 16-bit types, which varies with the batch."""
HEARD = ("how", "are", "you", "today")
LISTENERS = 3


def cosine(one: list[float], other: list[float]) -> float:
    if len(one) != len(other):
        raise Failure("the embeddings differ in length")
    lengths = math.hypot(*one), math.hypot(*other)
    return sum((a / lengths[0]) * (b / lengths[1]) for a, b in zip(one, other, strict=True))


def expect_first(question: str, scores: list[float]) -> None:
    right = scores[QUESTIONS.index(question)]
    for passage, score in zip(PASSAGES, scores, strict=True):
        if passage != ANSWERS[question] and not score < right:
            raise Failure(f"for {question!r}, {passage!r} scores {score:.3g}, and its answer {right:.3g}")


async def meaning(client: Client) -> str:
    passages = await client.embed(PASSAGES)
    for question, vector in zip(QUESTIONS, await client.embed(QUESTIONS), strict=True):
        expect_first(question, [cosine(vector, passage) for passage in passages])
    return f"each of {len(QUESTIONS)} questions is nearest to its answer, in {len(passages[0])} dimensions"


async def embedding_batch(client: Client) -> str:
    for passage, batched in zip(PASSAGES, await client.embed(PASSAGES), strict=True):
        [alone] = await client.embed([passage])
        if not cosine(alone, batched) >= LEAST_COSINE:
            raise Failure(f"{passage!r} alone and in a batch have a cosine of {cosine(alone, batched):.3f}")
    return "a text has the same embedding alone and in a batch"


async def ranking(client: Client) -> str:
    for question in QUESTIONS:
        expect_first(question, await client.rerank(question, PASSAGES))
    return f"each of {len(QUESTIONS)} questions ranks its answer first"


async def ranking_batch(client: Client) -> str:
    for passage, batched in zip(PASSAGES, await client.rerank(QUESTIONS[0], PASSAGES), strict=True):
        [alone] = await client.rerank(QUESTIONS[0], [passage])
        if not math.isclose(alone, batched, rel_tol=SCORE_TOLERANCE, abs_tol=SCORE_TOLERANCE):
            raise Failure(f"{passage!r} scores {alone:.3g} alone and {batched:.3g} in a batch")
    return "a passage has the same score alone and in a batch"


async def transcript(client: Client) -> str:
    text = await client.transcribe()
    refuse_runs(text)
    if not set(HEARD) <= set(re.findall(r"\w+", text.lower())):
        raise Failure(f"'Hello, how are you doing today?' was heard as {text!r}")
    return repr(text)


async def transcripts(client: Client) -> str:
    await together(transcript(client) for _ in range(LISTENERS))
    return f"{LISTENERS} requests at once each got the words"


async def continuation(client: Client) -> str:
    pets = "Ben has a cat named Felix. Anna has a dog named Buddy. "
    text = await client.complete(f"{pets}{pets}Ben has a cat named Felix. Anna has a dog named", 4)
    if "Buddy" not in text:
        raise Failure(f"expected 'Buddy', but the text goes on with {text!r}")
    return "it repeats a name from its prompt"


async def outputs(client: Client) -> str:
    one, other = [await client.pool(passage) for passage in PASSAGES[:2]]
    if one == other:
        raise Failure("two different texts have the same output")
    return "finite, and different for different texts"
