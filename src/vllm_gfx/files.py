"""Writes a file so that an interruption or a full disk loses nothing."""

import contextlib
import os
import shutil
from pathlib import Path


def replace(path: Path, text: str, end: str = "\n") -> None:
    """Whenever this is interrupted, the file is wholly old or wholly new. A link to it stays a link."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            print(text, end=end, file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
