"""The checkout, the cache folder, and set-up steps that run once and resume."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vllm-gfx"
PINS: dict[str, dict[str, str]] = tomllib.loads((ROOT / "pkgs/pins.toml").read_text())


class Failure(Exception):
    """A failure whose message is all that the user needs."""


def say(message: str) -> None:
    print(f"vllm-gfx: {message}", file=sys.stderr, flush=True)


def run(*argv: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Run a command with `env` added and return its output, or raise a Failure that holds it."""
    words = [str(word) for word in argv]
    if not shutil.which(words[0]):
        raise Failure(f"{words[0]} is needed, and is not installed")
    done = subprocess.run(
        words,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise Failure(f"{shlex.join(words)[:400]} failed:\n{done.stdout[-4000:]}{done.stderr[-8000:]}")
    return done.stdout


def digest(*inputs: object) -> str:
    """A short key for these inputs. A Path stands for its content."""
    parts = [item.read_bytes() if isinstance(item, Path) else item for item in inputs]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def step(name: str, key: str, make: Callable[[Path], object]) -> Path:
    """The cache folder that `make` fills for this name and key.

    It is made once, by one process at a time. One that was left unfinished is made again from empty.
    """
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
            make(folder)
            done.touch()
    return folder
