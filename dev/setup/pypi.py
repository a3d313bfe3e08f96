"""Files from the package index that pip is configured to use."""

import hashlib
import os
import shutil
import sys
import urllib.request
import venv
from dataclasses import dataclass
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin

from dev.setup.workspace import PINS, Failure, digest, run, step

TIMEOUT_SECONDS = 180


@dataclass(frozen=True)
class IndexFile:
    url: str
    sha256: str


def pip() -> list[str | Path]:
    """A pip command for this Python, which may have none of its own."""
    folder = step("pip", digest(sys.version, sys.base_prefix), lambda out: venv.create(out, with_pip=True))
    return [folder / "bin/python", "-m", "pip"]


@cache
def index_url() -> str:
    ask = (
        "from pip._internal.commands import create_command\n"
        "print(create_command('download').parse_args([])[0].index_url)"
    )
    return run(pip()[0], "-c", ask).strip().rstrip("/")


def listing(project: str) -> dict[str, IndexFile]:
    """A project's files by name."""
    page = f"{index_url()}/{project}/"
    files: dict[str, IndexFile] = {}

    class Links(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            if tag == "a":
                url, fragment = urldefrag(urljoin(page, dict(attrs)["href"]))
                files[unquote(url.rpartition("/")[2])] = IndexFile(url, fragment.removeprefix("sha256="))

    with urllib.request.urlopen(page, timeout=TIMEOUT_SECONDS) as reply:
        Links().feed(reply.read().decode())
    return files


def download(project: str, file: str, sha256: str) -> Path:
    """One file of a project, checked against its hash."""

    def fetch(out: Path) -> None:
        entry = listing(project).get(file)
        if entry is None:
            raise Failure(f"the package index has no {file}")
        with (
            urllib.request.urlopen(entry.url, timeout=TIMEOUT_SECONDS) as reply,
            (out / file).open("w+b") as f,
        ):
            shutil.copyfileobj(reply, f)
            f.seek(0)
            found = hashlib.file_digest(f, "sha256").hexdigest()
        if found != sha256:
            raise Failure(f"{file} has SHA-256 {found}, but {sha256} is pinned")

    return step(f"downloads/{project}", sha256[:12], fetch) / file


def pinned(project: str) -> Path:
    """The file that pkgs/pins.toml names. Nix's checks have no network, and put it in $VLLM_GFX_DOWNLOADS."""
    if folder := os.environ.get("VLLM_GFX_DOWNLOADS"):
        return Path(folder, PINS[project]["file"])
    return download(project, PINS[project]["file"], PINS[project]["sha256"])
