"""One run of one case: start its server, check it, put load on it, and score it."""

import asyncio
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import yaml

from vllm_gfx import redaction, supervisor
from vllm_gfx.bench import sanity, tools
from vllm_gfx.bench.results import Run
from vllm_gfx.bench.suite import Case
from vllm_gfx.explain.diagnose import UNKNOWN, diagnose
from vllm_gfx.explain.quote import quote
from vllm_gfx.smoke import server
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.transport import Failure
from vllm_gfx_hardware import choice

T = TypeVar("T")
REQUEST_SECONDS = 600


@dataclass(frozen=True)
class Limits:
    startup: float
    step: float


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def with_first_error(message: str, log: Path) -> str:
    with log.open("rb") as stream:
        for first in diagnose(stream).findings:
            return f"{message}: {first.message}" + ("" if first.id == UNKNOWN.id else f" Cure: {first.fix}")
    return message


def redact(log: Path, secrets: Sequence[str]) -> None:
    """Logs get attached to reports, and a build that is not ours writes whatever it likes."""
    draft = log.with_suffix(".new")
    with log.open(encoding="utf-8", errors="replace") as lines, draft.open("w", encoding="utf-8") as file:
        file.writelines(redaction.text(line, *secrets) for line in lines)
    draft.replace(log)


@dataclass(frozen=True)
class Measurement:
    case: Case
    logs: Path
    """The folder for this run's logs."""
    limits: Limits
    progress: Callable[[str], None]

    async def tool(
        self,
        step: str,
        own: server.Server,
        command: Callable[[Path], list[str]],
        read: Callable[[dict[str, Any]], T],
    ) -> T:
        """Runs the command that writes a report to the given path, and reads that report."""
        self.progress(f"measuring {step}")
        log, deadline = self.logs / f"{step}.log", asyncio.get_running_loop().time() + self.limits.step
        direct = ",".join(
            filter(None, [server.LOOPBACK, os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])
        )
        env = {**os.environ, "OPENAI_API_KEY": own.api_key, "no_proxy": direct}
        with tempfile.TemporaryDirectory() as scratch, log.open("wb") as stream:
            argv = command(Path(scratch, "report.json"))
            with supervisor.guarded(argv, stream, env) as process:
                while process.poll() is None:
                    if death := own.death():
                        raise Failure(death)
                    if asyncio.get_running_loop().time() > deadline:
                        raise Failure(f"{argv[0]} took over {self.limits.step:g} s; see --step-timeout")
                    await asyncio.sleep(server.POLL_SECONDS)
            if process.returncode:
                raise Failure(with_first_error(f"{argv[0]} exited with status {process.returncode}", log))
            try:
                [report] = Path(scratch).glob("report*.json")  # lm-eval adds the time to the name.
                return read(json.loads(report.read_bytes(), parse_constant=lambda _nan: None))
            except (ValueError, LookupError, TypeError) as error:
                raise Failure(f"cannot read the report of {argv[0]}: {error!r}") from error

    async def run(self, build: Sequence[str], with_accuracy: bool) -> Run:
        self.logs.mkdir(parents=True, exist_ok=True)
        try:
            done = await self.serve_and_measure(build, with_accuracy)
        finally:
            for log in self.logs.glob("*.log"):
                redact(log, self.case.secrets)
        return replace(done, error=done.error and redaction.text(done.error, *self.case.secrets))

    async def serve_and_measure(self, build: Sequence[str], with_accuracy: bool) -> Run:
        case, entry, run, log = self.case, self.case.entry, Run(now()), self.logs / "server.log"
        self.progress("starting the server")
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config, log.open("wb") as stream:
            # As a variable, `fast` suits a plain vLLM too, and the launcher keeps no copy of the file.
            yaml.safe_dump({key: value for key, value in case.flags.items() if key != "fast"}, config)
            fast = {choice.FAST: "1"} if case.flags.get("fast") else {}
            config.flush()
            with server.start([*build, "--config", config.name], stream, {**fast, **entry.env}) as own:
                try:
                    await self.check(own)
                    command = partial(tools.load_command, case, own)
                    speed = await self.tool("speed", own, command, tools.read_speed)
                    run = replace(run, speed=speed)
                    tools.require_acceptance(speed, entry.min_acceptance_length)
                    if entry.accuracy and with_accuracy:
                        command = partial(tools.accuracy_command, entry.accuracy, case, own)
                        score = await self.tool(
                            "accuracy", own, command, partial(tools.read_score, entry.accuracy)
                        )
                        run = replace(run, accuracy=score)
                except Failure as failure:  # Read the log now: stopping the server makes errors of its own.
                    run = replace(run, error=with_first_error(quote(str(failure)), log))
        return run

    async def check(self, own: server.Server) -> None:
        client, entry = Client(own.url, own.api_key, REQUEST_SECONDS, model=own.name), self.case.entry
        await own.ready(client, self.limits.startup)
        self.progress("checking its answers")
        await sanity.check(client, entry.vision or entry.load.image_size is not None)
