"""Programs from Debian, unpacked into the cache. Needs apt, but not root."""

import os
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dev.setup import wheels
from dev.setup.workspace import Failure, Unavailable, digest, run, step

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LIBRARIES = "usr/lib/x86_64-linux-gnu"


@dataclass(frozen=True)
class Archive:
    suites: tuple[str, ...]
    preferred: str = ""
    """A package of this version is taken from whichever suite has it."""

    def __repr__(self) -> str:
        return repr(" ".join([*self.suites, self.preferred]).strip())


TESTING = Archive(("forky",))


def mirror() -> str | None:
    """$DEBIAN_MIRROR, or the one in this machine's apt settings."""
    found = os.environ.get("DEBIAN_MIRROR") or run(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"
    )
    return next(
        (each for each in found.split() if each.rstrip("/").endswith("/debian") or each == found), None
    )


def obstacle() -> str | None:
    """Why this machine cannot take packages from Debian."""
    if sysconfig.get_platform() != "linux-x86_64":
        return "it is not x86-64 Linux"
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return "it has no apt-get"
    if not Path(KEYRING).is_file():
        return "it lacks the package debian-archive-keyring"
    return None if mirror() else "apt's settings name no Debian mirror, and DEBIAN_MIRROR is not set"


def private_apt(scratch: Path, archive: Archive = TESTING) -> list[str]:
    """An apt-get command with a state of our own in `scratch`, up to date."""
    if reason := obstacle():
        raise Unavailable("Debian's archive", f"{reason}. `nix develop .#contributing` has most of the tools")
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    lines = (f"deb [arch=amd64 signed-by={KEYRING}] {mirror()} {suite} main\n" for suite in archive.suites)
    (scratch / "sources.list").write_text("".join(lines))
    pin = f"Package: /./\nPin: version {archive.preferred}*\nPin-Priority: 900\n"
    (scratch / "preferences").write_text(pin if archive.preferred else "")
    places = {
        "State::Lists": "lists",
        "State::status": "status",
        "State::extended_states": "extended_states",
        "Cache": "cache",
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "Etc::Preferences": "preferences",
    }
    apt = [
        "apt-get",
        "-oDebug::NoLocking=1",
        *(f"-oDir::{key}={scratch / name}" for key, name in places.items()),
    ]
    run(*apt, "update", "--error-on=any")
    return apt


def dependency(package: str, pattern: str) -> str:
    """The group of `pattern` in what a package depends on today. The answer is kept, as the packages are."""

    def ask(out: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            listed = run("apt-cache", *private_apt(Path(scratch))[1:], "depends", "--important", package)
        if not (found := re.search(rf"(?m)Depends: {pattern}$", listed)):
            raise Failure(f"Debian's {package} no longer depends on {pattern}")
        (out / "answer").write_text(found[1])

    return (step("debian-versions", digest(TESTING, package, pattern), ask) / "answer").read_text()


def download(
    packages: Sequence[str], alone: Sequence[str], scratch: Path, archive: Archive = TESTING
) -> list[Path]:
    """`packages` with all that they depend on, and `alone` without."""
    apt = private_apt(scratch, archive)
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
    search += root.glob(f"{LIBRARIES}/llama")
    patchelf = wheels.bootstrap() / "bin/patchelf"
    # A library with a search path of its own would ignore the program's.
    for library in {path.resolve() for folder in search for path in folder.glob("lib*.so*")}:
        if is_elf(library) and run(patchelf, "--print-rpath", library).strip():
            run(patchelf, "--remove-rpath", library)
    for program in {path.resolve() for pattern in programs for path in root.glob(pattern)}:
        relink(program, root / LIBRARIES, search)


def relink(program: Path, loader: Path, search: Sequence[Path]) -> None:
    """Give a program the loader in one folder, and the libraries in others. A script or a static one stays as it is."""
    if is_elf(program) and b"/lib64/ld-linux" in program.read_bytes()[:4096]:
        run(
            wheels.bootstrap() / "bin/patchelf",
            *("--set-interpreter", loader / "ld-linux-x86-64.so.2"),
            *("--force-rpath", "--set-rpath", ":".join(map(str, search))),
            program,
        )


def unpack(
    name: str,
    packages: Sequence[str],
    programs: Sequence[str],
    alone: Sequence[str] = (),
    archive: Archive = TESTING,
) -> Path:
    """A root folder with these packages, in which the `programs` (glob patterns) run.

    The packages in `alone` come without their dependencies, which is enough for headers.
    """

    def make(root: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for package in download(packages, alone, Path(scratch), archive):
                run("dpkg-deb", "--extract", package, root)
        for link in root.rglob("*"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(root / target.relative_to("/"))
        relocate(root, programs)

    return step(name, digest(archive, packages, programs, *alone), make)


def apart(name: str, packages: Sequence[str], archive: Archive = TESTING) -> Path:
    """A folder in which each package's files are under its name, with nothing that it depends on."""

    def make(out: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for package in download((), packages, Path(scratch), archive):
                run("dpkg-deb", "--extract", package, out / package.name.partition("_")[0])

    return step(name, digest(archive, packages), make)
