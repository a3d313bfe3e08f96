"""vllm-gguf-plugin's source, with the patches in pkgs/gguf."""

import contextlib
import runpy
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from dev.setup import source
from dev.setup.workspace import PINS, ROOT, digest, run, step

PROJECT, PACKAGE = "vllm-gguf-plugin", "vllm_gguf_plugin"
FOLDER = ROOT / "pkgs/gguf"
BUILD = FOLDER / "extension/build.py"


@cache
def recipe() -> dict[str, Any]:
    """The names in the extension's build script."""
    return runpy.run_path(str(BUILD))


def patches(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.patch"))


def lay_out(chosen: Sequence[Path], out: Path) -> None:
    for name in (PACKAGE, f"{PACKAGE}.egg-info"):
        shutil.copytree(source.sdist(PROJECT) / name, out / name)
    for patch in chosen:
        run("patch", "-p1", "--fuzz=0", "--forward", "--no-backup-if-mismatch", "-i", patch, cwd=out)


def python() -> Path:
    """A folder for sys.path with the package and its entry point, and no extension. Do not write to it."""
    chosen = patches(FOLDER)
    return step("gguf/python", digest(PINS[PROJECT], *chosen), lambda out: lay_out(chosen, out))


def csrc() -> Path:
    """The extension's sources, patched and converted to HIP. Do not write to it."""
    chosen = patches(BUILD.parent)

    def make(out: Path) -> None:
        lay_out(chosen, out)
        with contextlib.redirect_stdout(None):
            recipe()["convert"](out / PACKAGE / "csrc")

    return step("gguf/csrc", digest(PINS[PROJECT], BUILD, *chosen), make) / PACKAGE / "csrc"
