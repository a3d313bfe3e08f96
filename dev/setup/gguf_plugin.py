"""The source of vllm-gguf-plugin's kernels, with the patches in pkgs/gguf."""

import contextlib
import runpy
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from dev.setup import source
from dev.setup.workspace import PINS, ROOT, digest, run, step

PROJECT, PACKAGE = "vllm-gguf-plugin", "vllm_gguf_plugin"
FOLDER = ROOT / "pkgs/gguf"
BUILD = FOLDER / "build.py"


@cache
def recipe() -> dict[str, Any]:
    """The names in the extension's build script."""
    return runpy.run_path(str(BUILD))


def patches() -> list[Path]:
    return sorted(FOLDER.glob("*.patch"))


def csrc() -> Path:
    """The extension's sources, patched and converted to HIP. Do not write to it."""
    chosen = patches()

    def make(out: Path) -> None:
        shutil.copytree(source.sdist(PROJECT) / PACKAGE, out / PACKAGE)
        for patch in chosen:
            run("patch", "-p1", "--fuzz=0", "--forward", "--no-backup-if-mismatch", "-i", patch, cwd=out)
        with contextlib.redirect_stdout(None):
            recipe()["convert"](out / PACKAGE / "csrc")

    return step("gguf/csrc", digest(PINS[PROJECT], BUILD, *chosen), make) / PACKAGE / "csrc"
