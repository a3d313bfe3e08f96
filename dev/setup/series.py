"""The patch series. nix/lib/selectPatches.nix makes the same selection for the flake."""

import hashlib
import shutil
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from dev.setup.workspace import ROOT, Failure, run
from vllm_gfx_hardware import targets as target_table

SERIES = ROOT / "pkgs/vllm/patches/series.toml"


@dataclass(frozen=True)
class Patch:
    """One entry of series.toml, which documents the fields."""

    name: str
    targets: list[str]
    vllm: list[str]
    reason: str
    upstream: str
    test: str
    files: list[str]
    folder: Path

    @property
    def diff(self) -> Path:
        return self.folder / f"{self.name}.patch"

    @property
    def new_files(self) -> dict[str, Path]:
        """Each whole file's path in vLLM's tree, and where we keep it."""
        return {path: self.folder.parent / "files" / path for path in self.files}

    @property
    def sha256(self) -> str:
        """Of the diff and then its whole files."""
        return hashlib.sha256(
            b"".join(map(Path.read_bytes, (self.diff, *self.new_files.values())))
        ).hexdigest()

    def is_for(self, target: str) -> bool:
        return target in self.targets or ("gpu" in self.targets and target_table.table()[target].is_gpu)


def load(file: Path = SERIES) -> list[Patch]:
    entries = tomllib.loads(file.read_text()).get("patch", [])
    return [Patch(**{"files": [], **entry, "folder": file.parent}) for entry in entries]


def select(targets: Collection[str]) -> list[Patch]:
    return [patch for patch in load() if any(map(patch.is_for, targets))]


def apply(patches: Iterable[Patch], tree: Path) -> None:
    """Apply patches with no fuzz. Files are replaced, never written in place, so hard links are safe."""
    for patch in patches:
        for path, file in patch.new_files.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).unlink(missing_ok=True)
            shutil.copyfile(file, tree / path)
        try:
            run(
                "patch", "-p1", "--fuzz=0", "--forward", "--no-backup-if-mismatch", "-i", patch.diff, cwd=tree
            )
        except Failure as error:
            raise Failure(f"the patch {patch.name} does not apply: {error}") from error
