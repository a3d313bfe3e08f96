"""Programs from Debian's testing suite, unpacked into the cache. Needs apt, but not root."""

import os
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dev.setup import wheels
from dev.setup.workspace import Failure, digest, run, step

SUITE = "forky"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LIBRARIES = "usr/lib/x86_64-linux-gnu"


def mirror() -> str:
    """$DEBIAN_MIRROR, or the one in this machine's apt settings."""
    found = os.environ.get("DEBIAN_MIRROR") or run(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"
    )
    for address in found.split():
        if address.rstrip("/").endswith("/debian") or address == found:
            return address
    raise Failure("apt's settings name no Debian mirror; set DEBIAN_MIRROR to one")


def private_apt(scratch: Path) -> list[str]:
    """An apt-get command with a state of our own in `scratch`, up to date."""
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    line = f"deb [arch=amd64 signed-by={KEYRING}] {mirror()} {SUITE} main\n"
    (scratch / "sources.list").write_text(line)
    places = {
        "State::Lists": "lists",
        "State::status": "status",
        "State::extended_states": "extended_states",
        "Cache": "cache",
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
    }
    apt = [
        "apt-get",
        "-oDebug::NoLocking=1",
        *(f"-oDir::{key}={scratch / name}" for key, name in places.items()),
    ]
    run(*apt, "update", "--error-on=any")
    return apt


def download(packages: Sequence[str], alone: Sequence[str], scratch: Path) -> list[Path]:
    """`packages` with all that they depend on, and `alone` without."""
    apt = private_apt(scratch)
    run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    if alone:
        run(*apt, "download", *alone, cwd=scratch / "cache/archives")
    return sorted(scratch.glob("cache/archives/*.deb"))


def is_elf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def relocate(root: Path, programs: Sequence[str]) -> None:
    """Make programs use the loader and libraries under `root`, and nothing of this machine's."""
    search = [root / LIBRARIES, *root.glob("usr/lib/llvm-*/lib"), *root.glob(f"{LIBRARIES}/nix")]
    patchelf = wheels.bootstrap() / "bin/patchelf"
    # A library with a search path of its own would ignore the program's.
    for library in {path.resolve() for folder in search for path in folder.glob("lib*.so*")}:
        if is_elf(library) and run(patchelf, "--print-rpath", library).strip():
            run(patchelf, "--remove-rpath", library)
    for program in {path.resolve() for pattern in programs for path in root.glob(pattern)}:
        run(
            patchelf,
            *("--set-interpreter", root / LIBRARIES / "ld-linux-x86-64.so.2"),
            *("--force-rpath", "--set-rpath", ":".join(map(str, search))),
            program,
        )


def unpack(name: str, packages: Sequence[str], programs: Sequence[str], alone: Sequence[str] = ()) -> Path:
    """A root folder with these packages, in which the `programs` (glob patterns) run.

    The packages in `alone` come without their dependencies, which is enough for headers.
    """

    def make(root: Path) -> None:
        if sysconfig.get_platform() != "linux-x86_64":
            raise Failure(f"{name} can be set up only on x86-64 Linux")
        with tempfile.TemporaryDirectory() as scratch:
            for package in download(packages, alone, Path(scratch)):
                run("dpkg-deb", "--extract", package, root)
        for link in root.rglob("*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(root / target.relative_to("/"))
        relocate(root, programs)

    return step(name, digest(SUITE, packages, programs, *alone), make)
