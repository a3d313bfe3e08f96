"""Nix and a nixpkgs to evaluate against, on a machine that may have neither."""

import json
import os
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dev.setup import debian
from dev.setup.workspace import CACHE, ROOT, Failure, run

PROGRAM = "usr/bin/nix"
SETTINGS = ["experimental-features = nix-command flakes", "warn-dirty = false"]
ALONE = ["substituters =", "build-users-group ="]  # For a store of our own.


@dataclass(frozen=True)
class Nix:
    program: Path
    settings: tuple[str, ...]

    @property
    def variables(self) -> dict[str, str]:
        return {"NIX_CONFIG": "\n".join(self.settings)}

    def __call__(self, *arguments: str | Path) -> str:
        return run(self.program, *arguments, env=self.variables)

    def evaluate(self, expression: str, *flags: str) -> Any:
        return json.loads(self("eval", "--json", "--impure", *flags, "--expr", expression))


def private(store: Path, *settings: str) -> Nix:
    """Debian's Nix, with a store of its own under `store` and no binary cache."""
    own = [f"store = {store}", *ALONE, *settings]
    return Nix(debian.unpack("nix", ["nix-bin"], [PROGRAM]) / PROGRAM, (*SETTINGS, *own))


@cache
def find() -> Nix:
    """This machine's Nix, or else a private one."""
    if program := shutil.which("nix"):
        return Nix(Path(program), tuple(SETTINGS))
    return private(CACHE / "nix-store")


def nixpkgs() -> Path:
    """A nixpkgs checkout: $NIXPKGS, the one in the cache folder, or the one that flake.lock names."""
    if given := os.environ.get("NIXPKGS"):
        if not Path(given, "default.nix").is_file():
            raise Failure(f"NIXPKGS is {given}, which is not a nixpkgs checkout")
        return Path(given).resolve()
    if (CACHE / "nixpkgs/default.nix").is_file():
        return CACHE / "nixpkgs"
    return locked_nixpkgs()


class NoNixpkgs(Failure):
    """There is no checkout, and the locked one cannot be downloaded."""


def locked_nixpkgs() -> Path:
    lock = f"builtins.fromJSON (builtins.readFile {json.dumps(str(ROOT / 'flake.lock'))})"
    fetch = f"(builtins.fetchTree ({lock}).nodes.nixpkgs.locked).outPath"
    try:
        path = Path(
            find().evaluate(fetch, "--option", "download-attempts", "1", "--option", "connect-timeout", "10")
        )
    except Failure as error:
        raise NoNixpkgs(
            f"the locked nixpkgs could not be downloaded, and $NIXPKGS and {CACHE}/nixpkgs hold no checkout"
        ) from error
    return path if path.exists() else CACHE / "nix-store" / path.relative_to("/")
