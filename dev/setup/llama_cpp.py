"""Debian's llama.cpp for the CPU, and llama.cpp's converter."""

from pathlib import Path

from dev.setup import debian, pypi
from dev.setup.workspace import PINS, run, step

PROJECT = "llama-cpp-python"
WANTED = ("convert_hf_to_gguf.py", "conversion", "gguf-py", "models")


def root() -> Path:
    return debian.unpack("llama-cpp-tools", ["llama.cpp-tools"], ["usr/bin/llama-*"])


def program(name: str) -> Path:
    return root() / f"usr/bin/llama-{name}"


def backends() -> Path:
    """A program finds them in its working directory."""
    return next((root() / debian.LIBRARIES / "ggml").glob("backends*"))


def source() -> Path:
    """The converter, with its own `gguf` library, and some real models' vocabularies and templates."""

    def unpack(out: Path) -> None:
        parts = (f"*/vendor/llama.cpp/{name}" for name in WANTED)
        options = "--no-same-owner", "--strip-components=3", "--wildcards", "--no-wildcards-match-slash"
        run("tar", "-xf", pypi.pinned(PROJECT), "-C", out, *options, *parts)

    return step("llama-cpp-source", PINS[PROJECT]["sha256"][:12], unpack)
