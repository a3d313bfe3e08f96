"""The little of the OpenAI API that the checks use."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

MAX_TOKENS = 48
ALTERNATIVES = 5
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}

Turn = str | list[dict[str, Any]]
"""A message's content: text, or parts such as an image."""


class Failure(Exception):
    """What a check found wrong."""


class Unreachable(Failure):
    """The server is gone or hangs, so that further checks would only wait."""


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


def assemble(choices: Iterable[dict[str, Any]], key: str) -> Reply:
    """One reply from a whole answer's `message` or from a stream's `delta`s."""
    text, tokens = "", []
    for choice in choices:
        part = choice[key]
        text += (part.get("reasoning") or part.get("reasoning_content") or "") + (part.get("content") or "")
        for entry in (choice.get("logprobs") or {}).get("content") or []:
            alternatives = {top["token"]: number(top["logprob"]) for top in entry.get("top_logprobs") or []}
            tokens.append(Token(entry["token"], number(entry["logprob"]), alternatives))
    return Reply(text, tokens)


class Client:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        self.timeout = timeout
        self.model = ""
        self.http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=None,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),  # No proxy for loopback.
        )

    @contextlib.asynccontextmanager
    async def request(self, path: str, body: dict[str, Any] | None = None) -> AsyncIterator[httpx.Response]:
        """A successful response. The time limit covers reading all of it, and any error is a Failure."""
        try:
            async with (
                asyncio.timeout(self.timeout),
                self.http.stream("POST" if body else "GET", path, json=body) as response,
            ):
                if response.status_code in (401, 403):
                    raise Failure(
                        f"HTTP {response.status_code}: the API key is missing or wrong; see --api-key"
                    )
                if not response.is_success:
                    await response.aread()
                    raise Failure(f"HTTP {response.status_code} from {path}: {response.text}")
                yield response
        except TimeoutError:
            raise Unreachable(f"no whole answer in {self.timeout:g} s; see --request-timeout") from None
        except httpx.HTTPError as error:
            raise Unreachable(f"the connection failed: {str(error) or type(error).__name__}") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(f"the answer from {path} is not in the OpenAI format: {error!r}") from error

    async def models(self) -> dict[str, str]:
        """The name of each served model, and where it was loaded from."""
        async with self.request("/v1/models") as response:
            listed = json.loads(await response.aread())["data"]
            return {str(model["id"]): str(model.get("root") or model["id"]) for model in listed}

    async def ask(self, turns: Sequence[Turn], *, logprobs: bool = False, stream: bool = False) -> Reply:
        """The greedy reply to a chat in which the user and the assistant take turns."""
        body = {
            "model": self.model,
            "messages": [
                {"role": "assistant" if index % 2 else "user", "content": turn}
                for index, turn in enumerate(turns)
            ],
            "temperature": 0,
            "max_tokens": MAX_TOKENS,
            "stream": stream,
            "cache_salt": secrets.token_hex(8),  # Nothing comes from the prefix cache.
            **({"logprobs": True, "top_logprobs": ALTERNATIVES} if logprobs else {}),
        }
        try:
            return await self.chat(body | NO_THINKING)
        except Failure as failure:
            if "not supported for Mistral tokenizers" not in str(failure):
                raise
        return await self.chat(body)

    async def chat(self, body: dict[str, Any]) -> Reply:
        async with self.request("/v1/chat/completions", body) as response:
            if not body["stream"]:
                return assemble([json.loads(await response.aread())["choices"][0]], "message")
            events = [line[5:].strip() async for line in response.aiter_lines() if line.startswith("data:")]
            chunks = [json.loads(event) for event in events if event != "[DONE]"]
            if errors := [chunk["error"] for chunk in chunks if "error" in chunk]:
                raise Failure(f"the stream holds an error: {errors[0]}")
            if events[-1:] != ["[DONE]"]:
                raise Failure("the stream ended without [DONE]")
            return assemble([choice for chunk in chunks for choice in chunk["choices"]], "delta")
