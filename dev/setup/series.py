"""The patch series. nix/lib/selectPatches.nix makes the same selection for the flake."""

import difflib
import hashlib
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dev.setup import patch_targets
from dev.setup.workspace import ROOT, Failure, run

SERIES = ROOT / "pkgs/vllm/patches/series.toml"
LEAVE_OUT = "VLLM_GFX_WITHOUT_PATCH"  # For the test that each patch is needed.
FIELDS = ("name", "targets", "reason", "upstream", "test")


@dataclass(frozen=True)
class Patch:
    """One entry of series.toml, which documents the fields."""

    name: str
    targets: tuple[str, ...]
    """The names that the entry's `targets` come to."""
    reason: str
    upstream: str
    test: str
    folder: Path

    @property
    def diff(self) -> Path:
        return self.folder / f"{self.name}.patch"

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.diff.read_bytes()).hexdigest()

    @property
    def touched(self) -> list[str]:
        """The paths in vLLM's tree that it changes."""
        return re.findall(r"(?m)^\+\+\+ b/(\S+)", self.diff.read_text())

    def is_for(self, target: str) -> bool:
        return target in self.targets


def mistakes(entry: dict[str, Any], names: list[object]) -> Iterator[str]:
    for key in entry.keys() - FIELDS:
        guess = difflib.get_close_matches(key.lower(), FIELDS, 1)
        yield f"has an unknown field `{key}`" + (f"; is that `{guess[0]}`?" if guess else "")
    for key in FIELDS:
        value = entry.get(key)
        if key == "targets":
            try:
                patch_targets.resolve(value)
            except patch_targets.Mistake as mistake:
                yield str(mistake)
        elif not (isinstance(value, str) and value.strip()):
            yield f"needs `{key}`, as text"
    if names.count(entry.get("name")) > 1:
        yield "is listed twice"


def load(file: Path = SERIES) -> list[Patch]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise Failure(f"{file} is not valid TOML: {error}") from error
    entries = document.pop("patch", [])
    if document or not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise Failure(f"{file} may hold only entries that each begin with [[patch]]")
    names = [entry.get("name") for entry in entries]
    for number, entry in enumerate(entries, 1):
        if mistake := next(mistakes(entry, names), None):
            raise Failure(f"{file}: the patch {entry.get('name') or number} {mistake}")
    resolved = (entry | {"targets": patch_targets.resolve(entry["targets"])} for entry in entries)
    return [Patch(**entry, folder=file.parent) for entry in resolved]


def select(targets: Collection[str]) -> list[Patch]:
    chosen = [patch for patch in load() if any(map(patch.is_for, targets))]
    if lost := [patch.diff.name for patch in chosen if not patch.diff.is_file()]:
        raise Failure(
            f"{SERIES} lists {', '.join(lost)}, which is not beside it; scripts/save-patch writes one"
        )
    return [patch for patch in chosen if patch.name != os.environ.get(LEAVE_OUT)]


def apply(patches: Iterable[Patch], tree: Path, *, reverse: bool = False) -> None:
    """Apply patches with no fuzz. Files are replaced, never written in place, so hard links are safe."""
    flags = ["-p1", "--fuzz=0", "--no-backup-if-mismatch", "--force", *(["--reverse"] if reverse else [])]
    for patch in patches:
        try:
            run("patch", *flags, "-i", patch.diff, cwd=tree)
        except Failure as error:
            raise Failure(f"the patch {patch.name} does not apply: {error}") from error
