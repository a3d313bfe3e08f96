"""The linters that are not Python packages: this machine's, or else conda-forge's."""

import shutil
from pathlib import Path

from dev.setup.workspace import Unavailable, digest, run, step

VERSIONS = {"statix": "0.5.8", "deadnix": "1.3.1", "actionlint": "1.7"}


def from_conda(prefix: Path, *wanted: str) -> None:
    if not shutil.which("micromamba"):
        raise Unavailable(wanted[0], "install it, or micromamba to fetch it with")
    run(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        prefix,
        "--override-channels",
        "--channel=conda-forge",
        *wanted,
    )


def find(name: str) -> Path:
    if program := shutil.which(name):
        return Path(program)
    wanted = f"{name}={VERSIONS[name]}"
    return step(name, digest(wanted), lambda out: from_conda(out / "env", wanted)) / "env/bin" / name
