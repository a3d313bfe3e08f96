"""One smoke run, against a given server or our own."""

import contextlib
import io
import os
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, Literal, TypeVar

from vllm_gfx.explain.diagnose import UNKNOWN, diagnose
from vllm_gfx.findings import Finding
from vllm_gfx.smoke import checks, kinds, other_checks, server, tool_call
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.kinds import Kind
from vllm_gfx.smoke.transport import Failure, Unreachable

T = TypeVar("T")
DYING_SECONDS = 1
TAIL_BYTES = 1 << 14
TAIL_LINES = 12
CHECKS: dict[Kind, checks.Checks] = {
    "chats": {**checks.CHECKS, "tool-call": tool_call.check},
    "completes text": {"continuation": other_checks.continuation},
    "transcribes": {"transcript": other_checks.transcript, "concurrency": other_checks.transcripts},
    "embeds": {"meaning": other_checks.meaning, "batching": other_checks.embedding_batch},
    "reranks": {"ranking": other_checks.ranking, "batching": other_checks.ranking_batch},
    "pools": {"outputs": other_checks.outputs},
}


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float = 0.0


@dataclass
class Run:
    """Collects the results, and tells `announce` of each as it comes."""

    announce: Callable[[Result], None]
    say: Callable[[str], None]
    """For what is no result."""
    startup_timeout: float
    request_timeout: float
    api_key: str | None
    model: str | None = None
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    log_tail: list[str] = field(default_factory=list)
    wrong_call: bool = False
    began: float = field(default_factory=time.monotonic)

    @property
    def ok(self) -> bool:
        return all(result.status == "passed" for result in self.results)

    def record(self, result: Result) -> None:
        self.results.append(result)
        self.announce(result)

    async def attempt(self, name: str, client: Client, check: Awaitable[str]) -> Failure | None:
        began, failure = time.monotonic(), None
        try:
            detail = await check
        except Failure as error:
            detail, failure = str(error), error
        except tool_call.NotTried as reason:
            self.say(f"No tool call was checked: {reason}.")
            return None
        seconds = round(time.monotonic() - began, 2)
        self.record(Result(name, "failed" if failure else "passed", client.shown(detail), seconds))
        return failure

    async def examine(self, client: Client, listed: Awaitable[str]) -> None:
        """`listed` gives the model's name once the server lists it."""
        kind: Kind = "chats"

        async def ready() -> str:
            nonlocal kind
            self.model = client.shown(await listed)
            kind = await self.patiently(client, lambda: kinds.discover(client))
            return f"serving {self.model}, which {kind}"

        reason = "the server is not ready" if await self.attempt("ready", client, ready()) else None
        for name, check in CHECKS[kind].items():
            if reason:
                if check is not tool_call.check:
                    self.record(Result(name, "skipped", reason))
            elif isinstance(await self.attempt(name, client, check(client)), Unreachable):
                reason = "the server stopped answering"
        failures = "\n".join(each.detail for each in self.results if each.status == "failed")
        known = diagnose(io.BytesIO(failures.encode())).findings
        self.findings = [replace(each, line=None) for each in known if each.id != UNKNOWN.id]

    async def patiently(self, client: Client, attempt: Callable[[], Awaitable[T]]) -> T:
        def say(text: str) -> None:
            self.say(client.shown(text))

        return await kinds.patiently(attempt, self.startup_timeout, say, spent=time.monotonic() - self.began)

    async def against(self, url: str, model: str | None) -> None:
        client = Client(url, self.api_key, self.request_timeout)

        async def listed() -> str:
            await self.patiently(client, lambda: client.choose(model))
            return client.model

        await self.examine(client, listed())

    async def with_own_server(self, arguments: Sequence[str], log: BinaryIO) -> None:
        with server.start([*server.LAUNCHER, *arguments], log) as own:
            client = Client(own.url, own.api_key, self.request_timeout, model=own.name)
            await self.examine(client, own.ready(client, self.startup_timeout))
            if not self.ok:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    own.process.wait(DYING_SECONDS)
            if self.model and (death := own.death()):
                self.record(Result("alive", "failed", death))
            self.wrong_call = not self.model and own.process.poll() == 2
            if not self.ok:
                self.read(log.name, client)  # Before we stop the server, which makes errors of its own.

    def read(self, path: str, client: Client) -> None:
        with open(path, "rb") as log:
            logged = diagnose(log).findings
            self.findings = logged + [each for each in self.findings if each.id not in {f.id for f in logged}]
            if not logged or logged[0].id == UNKNOWN.id:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                lines = log.read(TAIL_BYTES).decode(errors="replace").splitlines()
                self.log_tail = [client.shown(line) for line in lines if line.strip()][-TAIL_LINES:]
