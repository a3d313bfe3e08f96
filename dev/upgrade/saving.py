"""Turns the edits in a laid-out source tree into one patch of the series."""

import difflib
import filecmp
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from dev.setup import series
from dev.setup.workspace import Failure
from vllm_gfx import files

CONTEXT_LINES = 2  # Few, so that neighbouring patches apply without each other.
FOLDERS = ("vllm", "csrc", "cmake")
MADE = re.compile(r"__pycache__|\.(orig|rej|so|swp)$|~$")


def edited(stock: Path, tree: Path) -> Iterator[str]:
    files = [tree / "CMakeLists.txt", *(file for name in FOLDERS for file in (tree / name).rglob("*"))]
    for file in files:
        path = str(file.relative_to(tree))
        if file.is_file() and not MADE.search(path):
            if not (stock / path).exists():
                raise Failure(
                    f"{path} is new. Put new code in one of our packages, and call it from the patch."
                )
            if not filecmp.cmp(stock / path, file, shallow=False):
                yield path


def traces(patch: series.Patch, stock: Path, tree: Path) -> list[bool]:
    """For each line that the patch adds or removes, whether the tree differs from stock in that line."""
    before, after = (
        Counter(line for path in patch.touched for line in (side / path).read_text().splitlines())
        for side in (stock, tree)
    )
    hunks = patch.diff.read_text().partition("\n+++ ")[2]
    return [before[line] != after[line] for line in re.findall(r"(?m)^[+-](?!\+\+ b/|-- a/)(.*\S.*)", hunks)]


def is_applied(patch: series.Patch, stock: Path, tree: Path) -> bool:
    """A tree has only its own targets' patches, and the user may have edited their lines."""
    found = traces(patch, stock, tree)
    return 2 * sum(found) > len(found)


def difference(patches: Sequence[series.Patch], name: str, stock: Path, tree: Path) -> str:
    """What the patch `name` must do for `patches` to make `tree` of `stock`."""
    place = [patch.name for patch in patches].index(name)
    earlier, later = (
        [patch for patch in part if is_applied(patch, stock, tree)]
        for part in (patches[:place], patches[place + 1 :])
    )
    changed = set(edited(stock, tree))
    paths = sorted({*changed, *(path for patch in (*earlier, *later) for path in patch.touched)})
    with tempfile.TemporaryDirectory() as scratch:
        before, after = Path(scratch, "a"), Path(scratch, "b")
        for origin, copy in ((stock, before), (tree, after)):
            for path in paths:
                (copy / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(origin / path, copy / path)
        series.apply(earlier, before)
        try:
            series.apply(reversed(later), after, reverse=True)
        except Failure as error:
            raise Failure(f"the edit is too near a later patch: {error}") from error
        return "".join(
            changes(path, (before / path).read_text(), (after / path).read_text()) for path in paths
        )


def changes(path: str, before: str, after: str) -> str:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    return "".join(difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", n=CONTEXT_LINES))


def description(patch: str) -> str:
    return re.split(r"(?m)^--- ", patch)[0]


def save(patches: Sequence[series.Patch], name: str, stock: Path, tree: Path) -> Path:
    """Rewrite the patch, and keep the description above its first file."""
    [patch] = [patch for patch in patches if patch.name == name]
    if not (diff := difference(patches, name, stock, tree)):
        raise Failure(f"{tree} has no edit for {name}")
    if patch.diff.exists() and (found := traces(patch, stock, tree)) and not any(found):
        raise Failure(
            f"{tree} lacks {name}, which would be lost. Edit a tree from `scripts/source {patch.targets[0]} DIR`, "
            f"or delete {patch.diff.name} to write it afresh."
        )
    files.replace(
        patch.diff, description(patch.diff.read_text() if patch.diff.exists() else "") + diff, end=""
    )
    return patch.diff
