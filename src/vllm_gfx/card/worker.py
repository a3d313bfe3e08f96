"""Starts vllm_gfx_card.worker in the engine's own Python, and reads what it says. A fault or a hang ends only it.

The first line of its input is the task, and each line of its output an event, in JSON. An event with a `limit` promises
the next within so many seconds. After one with a `part`, it waits for another line.
"""

import contextlib
import importlib.util
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from vllm_gfx import redaction
from vllm_gfx.card import identity
from vllm_gfx.launch import build
from vllm_gfx.trial.ask import stamps

COMMAND = "_VLLM_GFX_CARD"
"""A command that takes the worker's place, such as one that runs it in the interpreter."""
BUILD = "_VLLM_GFX_ENGINE"
"""A hash of a Nix build's packages. It is the same for each of that build's commands, whatever their Python."""
PACKAGES = ("vllm_gfx_card", "vllm_gfx_kernels")
START_SECONDS, END_SECONDS, POLL_SECONDS = 300, 10, 0.01
LAST_LINES = 8
NO_ROOM = re.compile(
    r"out.?of.?memory|HSA_STATUS_ERROR_OUT_OF_RESOURCES|MemoryError|alloc(ation)?_failed|cannot allocate|bad_alloc"
    r"|no space left|quota exceeded|busy or unavailable|resource (busy|temporarily)|too many open"
    r"|PermissionError|read-only file system",
    re.IGNORECASE,
)
"""The GPU or the machine was full, or a folder was closed. Triton's "out of resource" is a kernel's fault."""
FAULT = re.compile(
    r"memory access fault|illegal.(memory|instruction)|APERTURE_VIOLATION|HW Exception", re.IGNORECASE
)
QUIET = {"VLLM_NO_USAGE_STATS": "1", "HSA_DISABLE_COREDUMP_ON_EXCEPTION": "1", "OMP_NUM_THREADS": "1"}

Event = dict[str, Any]


def lacked_room(said: str) -> bool:
    """An earlier warning does not excuse a fault."""
    return bool(NO_ROOM.search(said)) and not FAULT.search(said)


@dataclass(frozen=True)
class Engine:
    argv: Sequence[str]
    key: str
    """It changes with the build."""


def engine(built: build.Build, environ: Mapping[str, str]) -> Engine | None:
    """None where no engine for a GPU has our kernels."""
    specs = [importlib.util.find_spec(package) for package in PACKAGES]
    program = built.manifest and build.program("vllm")
    python = Path(program).resolve().with_name("python") if program else None
    if environ.get(COMMAND):
        argv = shlex.split(environ[COMMAND])
    elif built.manifest and built.manifest["targets"] != ["cpu"] and python and python.exists():
        argv = [str(python), "-P", "-m", "vllm_gfx_card.worker"]
    elif built.is_foreign and all(specs):
        argv = [sys.executable, "-P", "-m", "vllm_gfx_card.worker"]
    else:
        return None
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    if name := environ.get(
        BUILD
    ):  # It covers the store, whose files are dated 1970, but not a tree being edited.
        folders = [folder for folder in folders if folder.stat().st_mtime > 1]
    sources = stamps(file for folder in folders for file in folder.rglob("*.*") if file.suffix != ".pyc")
    return Engine(argv, identity.digest(name or argv, built.manifest, built.versions, sources))


class Worker:
    def __init__(self, process: subprocess.Popen[bytes], output: IO[bytes], log: Path) -> None:
        assert process.stdin
        self.process, self.input, self.output, self.log = process, process.stdin, output, log
        self.limit: float = START_SECONDS
        self.heard, self.unread, self.has_ended = time.monotonic(), b"", False

    def tell(self, what: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # `news` says how it has ended.
            self.input.write(json.dumps(what).encode() + b"\n")
            self.input.flush()

    def news(self) -> list[Event]:
        """The events since the last call. The last of all has `ended`: "done", "busy", "fault" or "hang"."""
        status, is_late = self.process.poll(), time.monotonic() > self.heard + self.limit
        *lines, self.unread = (self.unread + self.output.read()).split(b"\n")
        events = [json.loads(line) for line in lines if line.startswith(b'{"')]
        for event in events:
            self.heard, self.limit = time.monotonic(), event.get("limit", START_SECONDS)
        if not self.has_ended and (status is not None or (is_late and not events)):
            self.has_ended = True
            events.append(self.ending(status))
            self.stop()
        return events

    def ending(self, status: int | None) -> Event:
        if status is None:
            return {"ended": "hang", "detail": f"It had not finished after {self.limit:g} seconds."}
        lines = self.log.read_text(errors="replace").strip().splitlines()
        said = redaction.text("\n".join(line[:500] for line in lines[-LAST_LINES:]))
        was_stopped = -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        kind = "done" if status == 0 else "busy" if was_stopped or lacked_room(said) else "fault"
        return {"ended": kind, "detail": f"The process ended with status {status}.\n{said}".strip()}

    def events(self) -> Iterator[Event]:
        while not self.has_ended:
            time.sleep(POLL_SECONDS)
            yield from self.news()

    def stop(self) -> None:
        """A process that is stuck in the driver cannot be killed until the GPU recovers, so the wait is limited."""
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(END_SECONDS)
        with contextlib.suppress(BrokenPipeError):
            self.input.close()


@contextlib.contextmanager
def started(engine: Engine, task: Mapping[str, Any], environ: Mapping[str, str]) -> Iterator[Worker]:
    with tempfile.TemporaryDirectory(prefix="card-", ignore_cleanup_errors=True) as scratch:
        output, log = Path(scratch, "output"), Path(scratch, "log")
        env = {name: value for name, value in environ.items() if name != build.MANIFEST} | QUIET
        with output.open("wb") as stdout, log.open("wb") as stderr, output.open("rb") as reader:
            process = subprocess.Popen(
                engine.argv,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                env=env,
                start_new_session=True,
            )
            worker = Worker(process, reader, log)
            try:
                worker.tell(task)
                yield worker
            finally:
                if not worker.has_ended:
                    worker.stop()
