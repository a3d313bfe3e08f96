"""The little of the OpenAI API that the checks use."""

import json
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vllm_gfx import redaction
from vllm_gfx.explain.quote import quote
from vllm_gfx.smoke.transport import Body, Failure, Refused, Transport

T = TypeVar("T")
MAX_TOKENS = 48
ALTERNATIVES = 5
READ_CHARACTERS = 1 << 14
"""Of a message. Far less is shown, and no time limit could interrupt the search for secrets in megabytes."""
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}

Turn = str | list[dict[str, Any]]
"""A message's content: text, or parts such as an image."""


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float
    alternatives: dict[str, float]


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[Token]


def number(value: float | None) -> float:
    """JSON has no NaN, so servers send null for it."""
    return float("nan" if value is None else value)


def finite(values: Any) -> list[float]:
    """The numbers in a list, or in a list of lists."""
    if not isinstance(values, list):
        if not math.isfinite(number(values)):
            raise Failure(f"the answer holds {number(values)} in place of a number")
        return [float(values)]
    if not values:
        raise Failure("the answer holds no numbers")
    return [value for each in values for value in finite(each)]


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} in place of text")
    return value


def words(part: dict[str, Any]) -> str:
    """All that a `message` or a `delta` says, with its thinking."""
    return string(part.get("reasoning") or part.get("reasoning_content") or "") + (part.get("content") or "")


def assemble(choices: Iterable[dict[str, Any]], key: str) -> Reply:
    """One reply from a whole answer's `message` or from a stream's `delta`s."""
    text, tokens = "", []
    for choice in choices:
        text += words(choice[key])
        for entry in (choice.get("logprobs") or {}).get("content") or []:
            alternatives = {top["token"]: number(top["logprob"]) for top in entry.get("top_logprobs") or []}
            tokens.append(Token(string(entry["token"]), number(entry["logprob"]), alternatives))
    return Reply(text, tokens)


def first(body: Body, key: str = "choices") -> Any:
    return json.loads(body.content)[key][0]


def generated(body: Body) -> str:
    """The text of a chat's answer or of a completion."""
    choice = first(body)
    return words(choice["message"]) if "message" in choice else string(choice["text"])


def chunks(body: Body) -> list[tuple[float, Any]]:
    """A stream's events, each with the time at which it was whole."""
    events, rest = [], bytearray()
    for seconds, piece in [*body.pieces, *((seconds, b"\n") for seconds, _ in body.pieces[-1:])]:
        rest += piece
        if b"\n" in piece:
            *lines, rest = rest.split(b"\n")
            events += [(seconds, line[5:].strip()) for line in lines if line.startswith(b"data:")]
    found = [(seconds, json.loads(event)) for seconds, event in events if event != b"[DONE]"]
    if errors := [chunk["error"] for _, chunk in found if "error" in chunk]:
        raise Failure(f"the stream holds an error: {errors[0]}")
    if not events or events[-1][1] != b"[DONE]":
        raise Failure("the stream ended without [DONE]")
    return found


def by_index(body: Body, key: str, count: int) -> list[Any]:
    """One entry for each input, in the inputs' order."""
    entries = json.loads(body.content)[key]
    if len(entries) != count:
        raise Failure(f"{count} inputs got {len(entries)} answers")
    return sorted(entries, key=lambda entry: entry.get("index", 0))


@dataclass
class Client(Transport):
    model: str = ""

    def shown(self, text: str) -> str:
        """What the server said, fit for a terminal even if it echoes the key."""
        return quote(redaction.text(text[:READ_CHARACTERS], self.api_key))

    async def call(self, path: str, read: Callable[[Body], T], **content: Any) -> T:
        body = await self.fetch(path, **content)
        try:
            return read(body)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise Failure(f"the answer from {path} is not in the OpenAI format: {reason}") from error

    async def post(self, path: str, read: Callable[[Body], T], **fields: Any) -> T:
        body = json.dumps({"model": self.model, **fields})  # httpx's own JSON takes only valid Unicode.
        return await self.call(path, read, content=body, headers={"Content-Type": "application/json"})

    async def models(self) -> dict[str, str]:
        """The name of each served model, and where it was loaded from."""

        def read(body: Body) -> dict[str, str]:
            listed = json.loads(body.content)["data"]
            return {string(model["id"]): str(model.get("root") or model["id"]) for model in listed}

        return await self.call("/v1/models", read)

    async def choose(self, model: str | None) -> str:
        """Uses the named model from now on, or else the first. Returns where it was loaded from."""
        served = await self.models()
        if not served or (model and model not in served):
            raise Failure(f"the server does not serve {model or 'a model'}; it lists {list(served)}")
        self.model = model or next(iter(served))
        return served[self.model]

    async def chat(self, turns: Sequence[Turn], read: Callable[[Body], T], **fields: Any) -> T:
        """The greedy answer to a chat in which the user and the assistant take turns."""
        fields = {
            "messages": [
                {"role": "assistant" if index % 2 else "user", "content": turn}
                for index, turn in enumerate(turns)
            ],
            "temperature": 0,
            "max_tokens": MAX_TOKENS,
            "stream": False,
            "cache_salt": secrets.token_hex(8),  # Nothing comes from the prefix cache.
            **fields,
        }
        try:
            return await self.post("/v1/chat/completions", read, **fields, **NO_THINKING)
        except Refused as refusal:
            if "not supported for Mistral tokenizers" not in str(refusal):
                raise
        return await self.post("/v1/chat/completions", read, **fields)

    async def ask(self, turns: Sequence[Turn], *, logprobs: bool = False, stream: bool = False) -> Reply:
        def read(body: Body) -> Reply:
            if stream:
                return assemble([choice for _, chunk in chunks(body) for choice in chunk["choices"]], "delta")
            return assemble([first(body)], "message")

        wanted = {"logprobs": True, "top_logprobs": ALTERNATIVES} if logprobs else {}
        return await self.chat(turns, read, stream=stream, **wanted)

    async def complete(self, prompt: str, tokens: int) -> str:
        return await self.post("/v1/completions", generated, prompt=prompt, max_tokens=tokens, temperature=0)

    async def embed(self, texts: list[str]) -> list[Any]:
        def read(body: Body) -> list[Any]:
            vectors = [list(entry["embedding"]) for entry in by_index(body, "data", len(texts))]
            if not all(any(finite(vector)) for vector in vectors):
                raise Failure("an embedding is all zeros")
            if isinstance(vectors[0][0], list):
                raise Refused(501, "the model has a vector for each token, and none for a text")
            if len({len(finite(vector)) for vector in vectors}) > 1:
                raise Failure("the embeddings differ in length")
            return [finite(vector) for vector in vectors]

        return await self.post("/v1/embeddings", read, input=texts)

    async def rerank(self, query: str, documents: list[str]) -> list[float]:
        def read(body: Body) -> list[float]:
            return [finite(each["relevance_score"])[0] for each in by_index(body, "results", len(documents))]

        return await self.post("/v1/rerank", read, query=query, documents=documents)

    async def pool(self, text: str) -> list[float]:
        return await self.post("/pooling", lambda body: finite(first(body, "data")["data"]), input=text)

    async def transcribe(self) -> str:
        """What the model hears in speech.wav. speech.txt has its words and its origin."""
        speech = ("speech.wav", Path(__file__).with_name("speech.wav").read_bytes(), "audio/wav")
        text = await self.call(
            "/v1/audio/transcriptions",
            lambda body: string(json.loads(body.content)["text"]).strip(),
            data={"model": self.model, "language": "en", "temperature": "0"},
            files={"file": speech},
        )
        if not text:
            raise Failure("the transcript is empty")
        return text
