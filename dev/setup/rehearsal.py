"""A sandboxed Nix that builds this flake against tests/rehearsal, a nixpkgs of this machine's tools."""

import json
import os
import platform
import shlex
import shutil
import sys
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev.setup import engine, hip, linters, nix, pypi, wheels
from dev.setup.wheels import SITE_PACKAGES
from dev.setup.workspace import CACHE, PINS, ROOT, Failure, digest, step

STORE = CACHE / "rehearsal-store"
# Never /etc: a fixed-output build would empty this machine's hosts file and certificates.
SYSTEM_FOLDERS = ("/usr", "/lib", "/lib64", "/bin")
# A nixpkgs attribute, and the one command of it that is needed.
SYSTEM_PROGRAMS = {
    **{name: name for name in ("bash", "gzip", "unzip", "which")},
    **{"gnumake": "make", "gnupatch": "patch", "gnutar": "tar"},
    **{
        "coreutils": "uname",
        "gitMinimal": "git",
        "pkg-config": "true",
        "procps": "ps",
        "util-linux": "lscpu",
    },
}


def installed(name: str) -> Path:
    if path := shutil.which(name, path=os.defpath):
        return Path(path).resolve()
    raise Failure(f"{name} is needed in {os.defpath}, and is not installed")


def host() -> dict[str, Any]:
    """The paths that tests/rehearsal links to."""
    toolchain = hip.toolchain()
    dependencies = engine.dependencies()
    return {
        "nixpkgs": nix.nixpkgs(),
        "libc": sorted(wheels.C_LIBRARY),
        "elftools": dependencies / SITE_PACKAGES,
        "extensions": engine.engine() / SITE_PACKAGES / "vllm",
        "media": engine.media() / SITE_PACKAGES,
        "python": {"program": Path(sys.executable).resolve(), "version": platform.python_version()},
        "torch": {"folder": engine.torch() / SITE_PACKAGES, "version": PINS["torch"]["version"]},
        "programs": {
            "ninja": {"ninja": dependencies / "bin/ninja"},
            "patchelf": {"patchelf": wheels.bootstrap() / "bin/patchelf"},
            **{name: {name: linters.find(name)} for name in linters.VERSIONS},
            **{package: {name: installed(name)} for package, name in SYSTEM_PROGRAMS.items()},
        },
        "hip": {
            "bin": toolchain.bin,
            "cmake": toolchain.cmake,
            "compiler": shlex.join([str(toolchain.clang), *toolchain.extra_flags]),
            "deviceLibraries": toolchain.device_libraries,
            "rocm": toolchain.rocm,
        },
    }


def stand_in_flake() -> Path:
    """A flake that takes nixpkgs' place."""
    paths = json.dumps(host(), default=str)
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
        for entry in [*json.loads(wheels.LOCK.read_text()), *pins]:
            if wanted.pop(entry.get("sha256", ""), None):
                file = pypi.download(entry["name"], entry["file"], entry["sha256"])
                self.nix("store", "add", "--mode", "flat", file)
        if wanted:
            raise Failure(f"something needs a stand-in: it would download {', '.join(wanted.values())}")


def start() -> Rehearsal:
    flake = stand_in_flake()  # First, since it sets up folders that the sandbox must see.
    cached = [folder for folder in CACHE.iterdir() if folder != STORE]
    visible = [f"{path}?" for path in (*SYSTEM_FOLDERS, sys.base_prefix, *cached)]
    # Debian's awk is a link to a link. The sandbox gets the program itself where the first one points.
    if (awk := Path("/usr/bin/awk")).is_symlink() and awk.readlink().is_absolute():
        visible.append(f"{awk.readlink()}={awk.resolve()}")
    flags = ("--impure", "--offline", "--no-write-lock-file", "--override-input", "nixpkgs")
    return Rehearsal(
        nix.private(
            STORE, "sandbox = true", "sandbox-fallback = false", f"sandbox-paths = {' '.join(visible)}"
        ),
        (*flags, f"path:{flake}"),
    )
