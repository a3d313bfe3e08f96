"""One smoke run, against a given server or our own."""

import contextlib
import io
import os
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, Literal

from vllm_gfx.explain.diagnose import UNKNOWN, Finding, diagnose
from vllm_gfx.explain.quote import quote
from vllm_gfx.smoke import server
from vllm_gfx.smoke.checks import CHECKS
from vllm_gfx.smoke.client import Client, Failure, Unreachable

DYING_SECONDS = 1
TAIL_BYTES = 1 << 14
TAIL_LINES = 12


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
    request_timeout: float
    api_key: str | None
    model: str | None = None
    results: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    log_tail: list[str] = field(default_factory=list)
    wrong_call: bool = False

    @property
    def ok(self) -> bool:
        return all(result.status == "passed" for result in self.results)

    def record(self, result: Result) -> None:
        self.results.append(result)
        self.announce(result)

    def shown(self, text: str) -> str:
        return quote(text.replace(self.api_key, "***") if self.api_key else text)

    async def attempt(self, name: str, check: Awaitable[str]) -> Failure | None:
        began, failure = time.monotonic(), None
        try:
            detail = await check
        except Failure as error:
            detail, failure = str(error), error
        seconds = round(time.monotonic() - began, 2)
        self.record(Result(name, "failed" if failure else "passed", self.shown(detail), seconds))
        return failure

    async def examine(self, client: Client, ready: Awaitable[str]) -> None:
        async with client.http:
            reason = "the server is not ready" if await self.attempt("ready", ready) else None
            for name, check in CHECKS.items():
                if reason:
                    self.record(Result(name, "skipped", reason))
                elif isinstance(await self.attempt(name, check(client)), Unreachable):
                    reason = "the server stopped answering"
        failures = "\n".join(each.detail for each in self.results if each.status == "failed")
        known = diagnose(io.BytesIO(failures.encode())).findings
        self.findings = [replace(each, line=None) for each in known if each.id != UNKNOWN.id]

    async def against(self, url: str, model: str | None) -> None:
        client = Client(url, self.api_key, self.request_timeout)

        async def ready() -> str:
            served = await client.models()
            if not served or (model and model not in served):
                raise Failure(f"the server does not serve {model or 'a model'}; it lists {list(served)}")
            self.model = client.model = model or next(iter(served))
            return f"serving {client.model}"

        await self.examine(client, ready())

    async def with_own_server(self, arguments: Sequence[str], log: BinaryIO, startup_timeout: float) -> None:
        with server.start([*server.LAUNCHER, *arguments], log) as own:
            client = Client(own.url, own.api_key, self.request_timeout)

            async def ready() -> str:
                self.model, client.model = await own.ready(client, startup_timeout), own.name
                return f"serving {self.model}"

            await self.examine(client, ready())
            if not self.ok:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    own.process.wait(DYING_SECONDS)
            if self.model and (death := own.death()):
                self.record(Result("alive", "failed", death))
            self.wrong_call = not self.model and own.process.poll() == 2
            if not self.ok:
                self.read(log.name)  # Before we stop the server, which makes errors of its own.

    def read(self, path: str) -> None:
        with open(path, "rb") as log:
            logged = diagnose(log).findings
            self.findings = logged + [each for each in self.findings if each.id not in {f.id for f in logged}]
            if not logged or logged[0].id == UNKNOWN.id:
                log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
                lines = log.read(TAIL_BYTES).decode(errors="replace").splitlines()
                self.log_tail = [self.shown(line) for line in lines if line.strip()][-TAIL_LINES:]
