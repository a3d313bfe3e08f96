"""Where scripts/serve and scripts/test get their tools: from Debian and PyPI, or else from Nix."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from dev.setup import debian
from dev.setup.workspace import PROVIDED, ROOT, say

NO_NIX = "VLLM_GFX_NO_NIX"


def command(environ: Mapping[str, str], argv: list[str]) -> list[str] | None:
    """What runs a script again in the contributors' shell, if this machine is to use that."""
    if environ.get(PROVIDED) or environ.get(NO_NIX) or not shutil.which("nix") or not debian.obstacle():
        return None
    nix = ["nix", "--extra-experimental-features", "nix-command flakes"]
    return [*nix, "develop", f"{ROOT}#contributing", "-c", "python3", str(Path(argv[0]).resolve()), *argv[1:]]


def enter() -> None:
    if words := command(os.environ, sys.argv):
        say(f"entering `nix develop .#contributing`; set {NO_NIX}=1 to use PyPI's wheels instead")
        os.execvp(words[0], words)
