"""A sandboxed Nix that builds this flake against tests/rehearsal, a nixpkgs whose binaries are those of `locked`."""

import json
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev.setup import debian, hip_build, linters, locked, nix, pypi, wheels
from dev.setup.workspace import CACHE, PINS, ROOT, Failure, digest, run, step

STORE = CACHE / "rehearsal-store"


def host(*, whole: bool) -> dict[str, Any]:
    """What tests/rehearsal is made of. Unless `whole`, one source of each of vLLM's GPU modules is compiled."""
    system = locked.system()
    return {
        "whole": whole,
        "nixpkgs": str(nix.nixpkgs()),
        "system": system,
        "libraries": system / debian.LIBRARIES,
        "llvm": system / f"usr/lib/llvm-{locked.LLVM}",
        "gcc": str(locked.GCC),
        "tools": locked.tools(),
        "toolNames": list(locked.TOOLS),
        "conda": locked.conda(),
        "linters": list(linters.VERSIONS),
        "pythonVersion": run(locked.conda() / "bin/python", "--version").split()[1],
        "torch": locked.torch(),
        "torchVersion": PINS["torch"]["version"],
        "hipHeaders": hip_build.torch_includes()[0],
        "rocm": locked.rocm(),
        "rocmPackages": locked.ROCM_PACKAGES,
        "rocmVersion": locked.ROCM,
    }


def stand_in_flake(parts: dict[str, Any]) -> Path:
    """A flake that takes nixpkgs' place."""
    paths = json.dumps(parts, default=str)
    rehearsal = json.dumps(str(ROOT / "tests/rehearsal"))
    pkgs = f"import {rehearsal} (builtins.fromJSON (builtins.readFile ./host.json))"
    outputs = f"legacyPackages.x86_64-linux = {pkgs}; inherit (legacyPackages.x86_64-linux) lib;"
    flake = f"{{ outputs = _: rec {{ {outputs} }}; }}"

    def write(out: Path) -> None:
        (out / "host.json").write_text(paths)
        (out / "flake.nix").write_text(flake)

    return step("rehearsal-nixpkgs", digest(paths, flake), write)


@dataclass(frozen=True)
class Rehearsal:
    nix: nix.Nix
    flags: tuple[str, ...]

    def command(self, verb: str, *arguments: str) -> list[str]:
        return [str(self.nix.program), *verb.split(), *self.flags, *arguments]

    def supply(self, *installable: str) -> None:
        """Put what a derivation would download into the store: the sandbox cannot reach the index."""
        shown = json.loads(self.nix(*self.command("derivation show", "--recursive", *installable)[1:]))
        wanted = {
            b64decode(output["hash"].removeprefix("sha256-")).hex(): derivation["name"]
            for derivation in shown["derivations"].values()
            for output in derivation["outputs"].values()
            if "hash" in output
        }
        pins = [{"name": pin.removesuffix("-wheel"), **entry} for pin, entry in PINS.items()]
        files = []
        for entry in [*json.loads(wheels.LOCK.read_text()), *pins]:
            if wanted.pop(entry.get("sha256", ""), None):
                files.append(pypi.download(entry["name"], entry["file"], entry["sha256"]))
        stored = {path.name.partition("-")[2] for path in STORE.glob("nix/store/*")}
        for file in files:
            if file.name not in stored:
                self.nix("store", "add", "--mode", "flat", file)
        if wanted:
            raise Failure(f"something needs a stand-in: it would download {', '.join(wanted.values())}")


def start(*, whole: bool = False) -> Rehearsal:
    parts = host(whole=whole)
    # The sandbox has no program of this machine's. Never add /etc: a fixed-output build would empty its files.
    visible = [
        *(parts[name] for name in ("system", "tools", "conda", "torch", "hipHeaders", "rocm")),
        f"/bin/sh={parts['system']}/usr/bin/dash",
        f"/{debian.LIBRARIES}={parts['tools']}/libc",  # As nixpkgs' loader knows where the C library is.
    ]
    settings = [
        "sandbox = true",
        "sandbox-fallback = false",
        f"sandbox-paths = {' '.join(map(str, visible))}",
    ]
    flags = ("--impure", "--offline", "--no-write-lock-file", "--override-input", "nixpkgs")
    return Rehearsal(nix.private(STORE, *settings), (*flags, f"path:{stand_in_flake(parts)}"))
