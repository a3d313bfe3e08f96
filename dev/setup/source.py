"""vLLM's source, stock and patched."""

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from dev.setup import pypi, series
from dev.setup.workspace import PINS, digest, run, step


def sdist(project: str = "vllm") -> Path:
    """A pinned sdist, unpacked. It is shared: do not write to it."""
    return step(
        f"sdists/{project}",
        PINS[project]["sha256"][:12],
        lambda out: run(
            "tar", "-xf", pypi.pinned(project), "--no-same-owner", "--strip-components=1", "-C", out
        ),
    )


def key(patches: Sequence[series.Patch]) -> str:
    return digest(PINS["vllm"]["sha256"], *(patch.diff for patch in patches))


def with_patches(patches: Sequence[series.Patch]) -> Path:
    """vLLM with exactly these patches. It is hard-linked to the sdist: do not write to it."""

    def lay_out(out: Path) -> None:
        shutil.copytree(sdist(), out, copy_function=os.link, dirs_exist_ok=True)
        series.apply(patches, out)

    return step("source", key(patches), lay_out)


def patched(targets: Collection[str], without: Collection[str] = ()) -> Path:
    """vLLM as it is built for these targets, less the named patches. Do not write to it."""
    return with_patches([patch for patch in series.select(targets) if patch.name not in without])
