"""Installing groups of the wheel lock into virtual environments."""

import json
import os
import sys
import venv
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dev.setup import pypi
from dev.setup.workspace import CACHE, ROOT, Failure, digest, run, step

LOCK = ROOT / "pkgs/wheels/wheels.json"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE_PACKAGES = f"lib/python{PYTHON}/site-packages"
# What any binary may link to without a recipe naming it.
C_LIBRARY = {
    *("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libm.so.6"),
    *("libmvec.so.1", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
}


def locked(groups: Collection[str], python: str = PYTHON) -> list[dict[str, Any]]:
    """The lock's wheels for some groups and one Python."""
    wheels = [wheel for wheel in json.loads(LOCK.read_text()) if python in wheel["pythons"]]
    if not wheels:
        raise Failure(f"the wheel lock has nothing for Python {python}; see pkgs/wheels/groups.toml")
    return [wheel for wheel in wheels if set(groups) & set(wheel["groups"])]


def requirements(groups: Collection[str], less: Collection[str] = ()) -> str:
    """A requirements file with hashes, for the wheels of `groups` that are in none of `less`."""
    return "".join(
        f"{wheel['name']}=={wheel['version']} --hash=sha256:{wheel['sha256']}\n"
        for wheel in locked(groups)
        if not set(less) & set(wheel["groups"])
    )


def bootstrap() -> Path:
    """A folder with the locked uv and patchelf in bin/. The flake gives its own, linked for NixOS."""
    if folder := os.environ.get("VLLM_GFX_BOOTSTRAP"):
        return Path(folder)
    wanted = requirements(["bootstrap"])

    def install(out: Path) -> None:
        (out / "requirements.txt").write_text(wanted)
        run(*pypi.pip(), "install", "--no-deps", "--target", out, "-r", out / "requirements.txt")

    return step("bootstrap", digest(wanted), install)


def packaging() -> Path:
    """All that dev.upgrade needs beyond the standard library. Python imports the wheel as it is."""
    [wheel] = [wheel for wheel in locked(["build"]) if wheel["name"] == "packaging"]
    return pypi.download("packaging", wheel["file"], wheel["sha256"])


def uv(*arguments: str | Path, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    """Run uv against pip's index."""
    settings = {
        "UV_DEFAULT_INDEX": pypi.index_url(),
        "UV_CACHE_DIR": str(CACHE / "uv-cache"),
        "UV_HTTP_TIMEOUT": "180",
    }
    return run(bootstrap() / "bin/uv", "--no-config", *arguments, env={**settings, **(env or {})}, cwd=cwd)


def create_venv(folder: Path, wanted: str = "", on_top_of: Collection[Path] = ()) -> None:
    """A virtual environment with `wanted` installed, which also sees the packages of others."""
    venv.create(folder, symlinks=True)
    paths = [base / SITE_PACKAGES for base in on_top_of]
    deeper = [file.read_text() for path in paths for file in path.glob("layers.pth")]
    (folder / SITE_PACKAGES / "layers.pth").write_text("".join([*(f"{path}\n" for path in paths), *deeper]))
    if wanted:
        (folder / "requirements.txt").write_text(wanted)
        python = folder / "bin/python"
        uv(
            "pip",
            "install",
            "--python",
            python,
            "--no-deps",
            "--require-hashes",
            "-r",
            folder / "requirements.txt",
        )
