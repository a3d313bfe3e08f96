"""The linters that are not Python packages: this machine's, or else conda-forge's."""

import shutil
from pathlib import Path

from dev.setup.workspace import Unavailable, digest, run, step

VERSIONS = {"statix": "0.5.8", "deadnix": "1.3.1", "actionlint": "1.7"}


def find(name: str) -> Path:
    if program := shutil.which(name):
        return Path(program)
    if not shutil.which("micromamba"):
        raise Unavailable(name, "install it, or micromamba to fetch it with")
    wanted = f"{name}={VERSIONS[name]}"

    def install(out: Path) -> None:
        channel = ["--override-channels", "--channel=conda-forge"]
        run("micromamba", "create", "--yes", "--prefix", out / "env", *channel, wanted)

    return step(name, digest(wanted), install) / "env/bin" / name
