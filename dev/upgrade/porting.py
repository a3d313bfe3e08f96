"""What becomes of our patches on another release of the source that they change."""

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dev.setup.workspace import Failure, run
from dev.upgrade import saving

Status = Literal["applies", "merged", "already upstream", "conflicts"]
GONE = " is gone"
CONFLICT = re.compile(r"(?m)^<<<<<<<")


@dataclass(frozen=True)
class Verdict:
    name: str
    status: Status
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tree:
    """A release with the patches that it has taken so far. Its folder is only read."""

    folder: Path
    patched: dict[str, str] = field(default_factory=dict)
    rewritten: dict[Path, str] = field(default_factory=dict)
    """The new text of each patch that had to be merged."""

    def read(self, path: str) -> str | None:
        if path in self.patched or not (self.folder / path).is_file():
            return self.patched.get(path)
        return (self.folder / path).read_text()

    def take(self, patch: Path) -> Verdict:
        """Where a patch does not apply it is merged, and what cannot be merged is left between conflict markers."""
        text = patch.read_text()
        paths = re.findall(r"(?m)^\+\+\+ b/(\S+)", text)
        before = {path: found for path in paths if (found := self.read(path)) is not None}
        if gone := [path for path in paths if path not in before]:
            return Verdict(patch.stem, "conflicts", tuple(path + GONE for path in gone))
        applies, after = attempt(patch, before, "--fuzz=0")
        if not applies:
            if attempt(patch, before, "--fuzz=0", "--reverse")[0]:
                return Verdict(patch.stem, "already upstream")
            _, after = attempt(patch, before, "--merge=diff3")
            if after == before:
                return Verdict(patch.stem, "conflicts", ("none of it could be merged",))
            changes = "".join(saving.changes(path, before[path], after[path]) for path in before)
            self.rewritten[patch] = saving.description(text) + changes
        self.patched.update(after)
        counts = {
            path: len(CONFLICT.findall(after[path])) - len(CONFLICT.findall(before[path])) for path in after
        }
        details = tuple(f"{path} has {count} to resolve" for path, count in counts.items() if count)
        return Verdict(patch.stem, "conflicts" if details else "applies" if applies else "merged", details)


def attempt(patch: Path, files: dict[str, str], *flags: str) -> tuple[bool, dict[str, str]]:
    """Whether `patch` succeeds on these files, and what it makes of them."""
    with tempfile.TemporaryDirectory() as scratch:
        for path, text in files.items():
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path).write_text(text)
        succeeded = False
        with suppress(Failure):
            run("patch", "-p1", "--force", *flags, "-i", patch, cwd=Path(scratch))
            succeeded = True
        return succeeded, {path: Path(scratch, path).read_text() for path in files}
