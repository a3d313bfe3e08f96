"""Claude Code and Codex, as their makers build them for x86-64 Linux. Only a slow test runs them."""

import hashlib
import shutil
from pathlib import Path

from dev.setup.workspace import Failure, Unavailable, run, step

PACKAGES = {
    "claude": (
        "@anthropic-ai/claude-code-linux-x64@2.1.358",
        "2da49c7c61ec87f27789f9f2e0cbd40b39a1dffa156f10df74c3e674cd83368a",
        "claude",
    ),
    "codex": (
        "@openai/codex@0.177.4-linux-x64",
        "59e1a39c26fefa79dc757aaaa0bdcb5416d68b0cb27f0f810b63f653c3709182",
        "vendor/x86_64-unknown-linux-musl/bin/codex",
    ),
}
"""Each one's npm package, its SHA-256 and the program in it."""


def program(name: str) -> Path:
    package, sha256, path = PACKAGES[name]

    def unpack(out: Path) -> None:
        if not shutil.which("npm"):
            raise Unavailable(name, "it is fetched with npm")
        archive = out / run("npm", "pack", "--silent", package, cwd=out).strip()
        with archive.open("rb") as file:
            if (found := hashlib.file_digest(file, "sha256").hexdigest()) != sha256:
                raise Failure(f"{package} has SHA-256 {found}, but {sha256} is pinned")
        run("tar", "-xf", archive, "--no-same-owner", "--strip-components=1", "-C", out)
        archive.unlink()

    return step(f"agents/{name}", sha256[:12], unpack) / path
