"""Files from the package index that pip is configured to use."""

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dev.setup.workspace import PINS, Failure, digest, run, step


@dataclass(frozen=True)
class IndexFile:
    sha256: str
    is_yanked: bool


def pip() -> list[str | Path]:
    """A pip command for this Python, which may have none of its own."""

    def create(out: Path) -> None:
        run(sys.executable, "-m", "venv", out)

    return [step("pip", digest(sys.version, sys.base_prefix), create) / "bin/python", "-m", "pip"]


def ask_pip(*question: str, cwd: Path | None = None) -> str:
    try:
        return run(pip()[0], "-P", Path(__file__).with_name("in_pip.py"), *question, cwd=cwd)
    except Failure as error:
        raise Failure(str(error).rpartition(" failed:\n")[2].strip()) from None


@cache
def index_url() -> str:
    """It may hold a password, so it goes into no command line."""
    return ask_pip("address").strip().rstrip("/")


def listings(projects: Sequence[str]) -> dict[str, dict[str, IndexFile]]:
    """Each project's files by name."""
    pages = zip(projects, json.loads(ask_pip("list", *projects)), strict=True)
    return {project: {file: IndexFile(*facts) for file, facts in page.items()} for project, page in pages}


@cache
def listing(project: str) -> dict[str, IndexFile]:
    return listings([project])[project]


def download(project: str, file: str, sha256: str) -> Path:
    """One file of a project, checked against its hash."""

    def fetch(out: Path) -> None:
        ask_pip("fetch", project, file, cwd=out)
        with (out / file).open("rb") as content:
            found = hashlib.file_digest(content, "sha256").hexdigest()
        if found != sha256:
            raise Failure(f"{file} has SHA-256 {found}, but {sha256} is pinned")

    return step(f"downloads/{project}", sha256[:12], fetch) / file


def pinned(project: str) -> Path:
    """The file that pkgs/pins.toml names. Nix's checks have no network, and put it in $VLLM_GFX_DOWNLOADS."""
    if folder := os.environ.get("VLLM_GFX_DOWNLOADS"):
        return Path(folder, PINS[project]["file"])
    return download(project, PINS[project]["file"], PINS[project]["sha256"])
