"""Files from the package index that pip is configured to use."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from dev.setup.index import Index, IndexFile, read_settings
from dev.setup.workspace import PINS, Failure, digest, run, step


def pip() -> list[str | Path]:
    """A pip command for this Python, which may have none of its own."""

    def create(out: Path) -> None:
        run(sys.executable, "-m", "venv", out)

    return [step("pip", digest(sys.version, sys.base_prefix), create) / "bin/python", "-m", "pip"]


@cache
def index() -> Index:
    settings = read_settings(run(*pip(), "config", "list"))
    if "index-url" not in settings:
        usage = run(*pip(), "download", "--help", env={"COLUMNS": "1000", "NO_COLOR": "1"})
        settings["index-url"] = re.findall(r"Package Index \(default:?\s+(\S+?)\)", usage)[0]
    return Index(settings)


def index_url() -> str:
    """It may hold a password, so it goes into no command line."""
    return index().url_with_password


@cache
def listing(project: str) -> dict[str, IndexFile]:
    """A project's files by name."""
    return index().files(project)


def listings(projects: Sequence[str]) -> dict[str, dict[str, IndexFile]]:
    index()
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(projects, pool.map(listing, projects), strict=True))


def hash_of(file: Path, name: str = "sha256") -> str:
    with file.open("rb") as content:
        kind = (lambda: hashlib.blake2b(digest_size=32)) if name == "blake2b" else name
        return hashlib.file_digest(content, kind).hexdigest()


def download(project: str, file: str, sha256: str) -> Path:
    """One file of a project, checked against its hash."""

    def fetch(out: Path) -> None:
        if file not in listing(project):
            raise Failure(f"the package index has no {file}")
        (out / file).write_bytes(index().get(listing(project)[file].url)[1])
        if (found := hash_of(out / file)) != sha256:
            raise Failure(f"{file} has SHA-256 {found}, but {sha256} is pinned")

    return step(f"downloads/{project}", sha256[:12], fetch) / file


def permanent_path(project: str, file: str) -> str:
    """The folder in which PyPI keeps a file, which is named for its BLAKE2b hash. Not every mirror shows it."""
    entry = listing(project)[file]
    if shown := re.search(r"/([0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60})/", entry.url):
        return shown[1]
    found = hash_of(download(project, file, entry.sha256), "blake2b")
    return f"{found[:2]}/{found[2:4]}/{found[4:]}"


def pinned(project: str) -> Path:
    """The file that pkgs/pins.toml names. Nix's checks have no network, and put it in $VLLM_GFX_DOWNLOADS."""
    if folder := os.environ.get("VLLM_GFX_DOWNLOADS"):
        return Path(folder, PINS[project]["file"])
    return download(project, PINS[project]["file"], PINS[project]["sha256"])
