"""vLLM's source, stock and patched."""

import os
import shutil
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from dev.setup import pypi, series
from dev.setup.workspace import PINS, digest, run, step

VENDORED = "vllm/third_party"


def sdist(project: str = "vllm") -> Path:
    """A pinned sdist, unpacked. It is shared: do not write to it."""
    return step(
        f"sdists/{project}",
        PINS[project]["sha256"][:12],
        lambda out: run(
            "tar", "-xf", pypi.pinned(project), "--no-same-owner", "--strip-components=1", "-C", out
        ),
    )


def triton_kernels() -> Path:
    """A folder for PYTHONPATH with the triton_kernels that a build has. It comes from vLLM's large wheel."""
    pin = PINS["vllm-wheel"]

    def unpack(out: Path) -> None:
        with zipfile.ZipFile(pypi.download("vllm", pin["file"], pin["sha256"])) as wheel:
            wheel.extractall(
                out, [name for name in wheel.namelist() if name.startswith(f"{VENDORED}/triton_kernels/")]
            )

    return step("triton-kernels", pin["sha256"][:12], unpack) / VENDORED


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
