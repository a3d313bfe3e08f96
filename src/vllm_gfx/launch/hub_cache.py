"""What is in huggingface_hub's cache on the disk: its snapshots, and the partial files of downloads."""

import contextlib
import fcntl
import json
from pathlib import Path

from vllm_gfx import files

MAIN = "main"
PARTIAL_FILES = "models--*/blobs/*.*.incomplete"
"""Each attempt writes a file under a new name, so no later attempt can resume one."""


def roots(download_dir: str | None = None) -> list[Path]:
    """vLLM's --download-dir is a second cache, for the weights."""
    from huggingface_hub import constants

    return [Path(folder).expanduser() for folder in (download_dir, constants.HF_HUB_CACHE) if folder]


def snapshots(root: Path, name: str, revision: str | None) -> list[Path]:
    """The snapshots that may stand for a revision: its own, and then its branch's others, the newest first.

    A branch moves to a new commit before the download begins, and the cache does not record its earlier commits.
    So snapshots that no branch points to count for `main`, or for the only branch that was ever downloaded.
    """
    folder, revision = root / f"models--{name.replace('/', '--')}", revision or MAIN
    refs = {
        str(file.relative_to(folder / "refs")): file.read_text(errors="replace").strip()
        for file in (folder / "refs").rglob("*")
        if file.is_file()
    }
    every = sorted(folder.glob("snapshots/*"), key=lambda path: path.stat().st_mtime, reverse=True)
    own = [path for path in every if path.name == refs.get(revision, revision)]
    if revision != MAIN and list(refs) != [revision]:
        return own
    return own + [path for path in every if path.name not in refs.values()]


def listed_files(snapshot: Path) -> list[str]:
    """All the files of that commit, downloaded or not. Empty if the cache has no listing of it."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return list(json.loads((snapshot.parents[1] / f"trees/{snapshot.name}.json").read_bytes())["files"])
    return []


def progress(root: Path) -> dict[Path, int]:
    """The disk blocks of each partial file. This changes for as long as a download moves."""
    blocks = {}
    for file in files.matching(root, PARTIAL_FILES):
        with contextlib.suppress(OSError):
            blocks[file] = file.stat().st_blocks
    return blocks


def remove_abandoned(root: Path) -> None:
    """Removes the partial files of downloads that were killed. One that is running holds its file's lock."""
    for file in files.matching(root, PARTIAL_FILES):
        lock = root / ".locks" / file.parents[1].name / f"{file.name.partition('.')[0]}.lock"
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileNotFoundError), lock.open() as opened:
                fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.unlink()
