"""The checkout, the cache folder, and set-up steps that run once and resume."""

import contextlib
import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "vllm-gfx"
PINS: dict[str, dict[str, str]] = tomllib.loads((ROOT / "pkgs/pins.toml").read_text())
PROVIDED = "VLLM_GFX_PROVIDED"
"""Names a folder in which the contributors' shell has the results of some steps."""
STEP_SECONDS = 2 * 3600
GRACE_SECONDS = 5
# The kernel closes a pipe however its writer dies, and so ends the `read`.
GUARD = "trap '' TERM HUP; read -r _; kill -TERM 0; sleep 1; kill -KILL 0"


class Failure(Exception):
    """A failure whose message is all that the user needs."""


class Unavailable(Failure):
    """This kind of machine cannot get a tool. The tests that need it are skipped."""

    MARK = "is not available on this machine"

    def __init__(self, tool: str, reason: str) -> None:
        super().__init__(f"{tool} {self.MARK}: {reason}")


def say(message: str) -> None:
    print(f"vllm-gfx: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """A group whose members end when this block does, or when we do, even by SIGKILL."""
    with subprocess.Popen(["/bin/sh", "-c", GUARD], stdin=subprocess.PIPE, process_group=0) as guard:
        try:
            yield guard.pid
        finally:
            os.killpg(guard.pid, signal.SIGKILL)


def call(words: Sequence[str], seconds: float, **how: Any) -> int:
    """A command's exit status. Nothing that it started outlives this call. `how` is for Popen."""
    with process_group() as group:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, process_group=group, **how)
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"{words[0]} was stopped after {seconds:g} s; run it again to go on") from None
        finally:
            os.killpg(
                group, signal.SIGTERM
            )  # So that ninja stops its compilers, which have their own groups.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
            process.wait()


def run(
    *argv: str | Path,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    seconds: float = STEP_SECONDS,
) -> str:
    """Run a command with `env` added and return its output, or raise a Failure that holds it."""
    words = [str(word) for word in argv]
    if not shutil.which(words[0]):
        raise Failure(f"{words[0]} is needed, and is not installed")
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        status = call(
            words, seconds, env={**os.environ, **(env or {})}, cwd=cwd, stdout=output, stderr=errors
        )
        output.seek(0)
        errors.seek(0)
        if status:  # Whole words and lines, since a secret that is cut in two cannot be recognised.
            ending = "".join([*deque(output, 50), *deque(errors, 100)])
            raise Failure(f"{shlex.join(words[:12])} failed:\n{ending}")
        return output.read()


def digest(*inputs: object) -> str:
    """A short key for these inputs. A Path stands for its content."""
    parts = [item.read_bytes() if isinstance(item, Path) else item for item in inputs]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def step(name: str, key: str, make: Callable[[Path], object]) -> Path:
    """The cache folder that `make` fills for this name and key.

    It is made once, by one process at a time. One that was left unfinished is made again from empty.
    """
    if (provided := os.environ.get(PROVIDED)) and Path(provided, name).is_dir():
        return Path(provided, name).resolve()
    folder = CACHE / name / key
    done = folder.with_name(f"{key}.done")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and folder.is_dir()):
            say(f"setting up {name}")
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                make(folder)
                done.touch()
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return folder
