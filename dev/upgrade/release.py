"""What a vLLM release expects of its platform, and what becomes of our patches on it."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dev.setup.series import Patch
from dev.setup.workspace import Failure, run

# Where upstream's ROCm image states each version. The first pattern that matches counts.
IMAGE = "docker/Dockerfile.rocm_base"
STATED = {
    "ROCm": (r"ROCM_SDK_VERSION=\"?(\d[\d.]*)", r"BASE_IMAGE=\"?rocm/\S*:(\d[\d.]*)"),
    "torch": (r"TORCH_VERSION=\"?(\d[\d.]*)", r"PYTORCH_BRANCH=.*?(?:release/|\"v)(\d[\d.]*\d)"),
    "Triton": (r"TRITON_VERSION=\"?(\d[\d.]*)", r"TRITON_BRANCH=.*?(?:/|\"v)(\d+\.[\d.x]+)"),
    "AITER": (r"AITER_BRANCH=\"?v?([\w.]+)",),
}

Status = Literal["applies", "already upstream", "conflicts"]


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    details: tuple[str, ...] = ()


def first_match(file: Path, patterns: Sequence[str]) -> str | None:
    text = file.read_text() if file.exists() else ""
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text, re.M))), None)


def expected(tree: Path) -> dict[str, str | None]:
    """The versions in the release's ROCm image."""
    return {name: first_match(tree / IMAGE, [f"^ARG {each}" for each in STATED[name]]) for name in STATED}


def cmake_torch(tree: Path) -> str | None:
    return first_match(tree / "CMakeLists.txt", [r'set\(TORCH_SUPPORTED_VERSION_ROCM\s+"([^"]+)"'])


def built_targets(tree: Path) -> list[str] | None:
    """The GPU targets that the release's CMake accepts."""
    found = first_match(tree / "CMakeLists.txt", [r'set\(HIP_SUPPORTED_ARCHS\s+"([^"]+)"'])
    return found.split(";") if found else None


def copy_files(paths: Sequence[str], tree: Path, to: Path) -> None:
    for path in paths:
        if (tree / path).is_file():
            (to / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(tree / path, to / path)


def attempt(patch: Patch, tree: Path, *, reverse: bool = False) -> list[str]:
    """What is in the way of the patch. With nothing, `tree` is patched; in `reverse`, it is only tried."""
    flags = ["-p1", "--fuzz=0", "--force", "--no-backup-if-mismatch", *(["--reverse"] if reverse else [])]
    paths = patch.touched
    if gone := [path for path in paths if not (tree / path).is_file()]:
        return [f"{path} is gone" for path in gone]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        copy_files(paths, tree, scratch)
        try:
            run("patch", *flags, "-i", patch.diff, cwd=scratch)
        except Failure:
            if not (rejects := sorted(scratch.rglob("*.rej"))):
                raise
            return [describe(reject, scratch) for reject in rejects]
        if not reverse:
            shutil.copytree(scratch, tree, dirs_exist_ok=True)
    return []


def describe(reject: Path, tree: Path) -> str:
    lines = re.findall(r"(?m)^@@ -(\d+)", reject.read_text())
    return f"{reject.relative_to(tree).with_suffix('')} has changed (our hunks at line {', '.join(lines)})"


def judge(patch: Patch, tree: Path) -> Verdict:
    """`tree` gets the patch if it applies."""
    obstacles = attempt(patch, tree)
    if not obstacles:
        return Verdict(patch.name, "applies")
    if not attempt(patch, tree, reverse=True):
        return Verdict(patch.name, "already upstream")
    return Verdict(patch.name, "conflicts", tuple(obstacles))


def verdicts(patches: Sequence[Patch], release: Path) -> Iterator[Verdict]:
    """Each patch is tried after those before it that applied, as in a build for every target."""
    with tempfile.TemporaryDirectory() as scratch:
        copy_files([path for patch in patches for path in patch.touched], release, Path(scratch))
        for patch in patches:
            yield judge(patch, Path(scratch))
