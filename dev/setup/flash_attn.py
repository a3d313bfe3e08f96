"""flash-attn's source, with the patches in pkgs/flash-attn."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from dev.setup import source
from dev.setup.workspace import PINS, ROOT, digest, run, step


def patches() -> list[Path]:
    return sorted((ROOT / "pkgs/flash-attn").glob("*.patch"))


def patched(without: Collection[str] = ()) -> Path:
    """A folder for PYTHONPATH with the package, patched but for the named patches. Do not write to it."""
    chosen = [patch for patch in patches() if patch.stem not in without]

    def lay_out(out: Path) -> None:
        shutil.copytree(source.sdist("flash-attn") / "flash_attn", out / "flash_attn", copy_function=os.link)
        for patch in chosen:
            run("patch", "-p1", "--fuzz=0", "--forward", "--no-backup-if-mismatch", "-i", patch, cwd=out)

    return step("flash-attn", digest(PINS["flash-attn"]["sha256"], *chosen), lay_out)
