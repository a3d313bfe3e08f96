"""Where the tool keeps files, and a way to write one so that an interruption or a full disk loses nothing."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path


def cache(environ: Mapping[str, str]) -> Path:
    """The tool's folder in the user's cache."""
    folder = environ.get("XDG_CACHE_HOME", "")
    return Path(folder if os.path.isabs(folder) else os.path.expanduser("~/.cache"), "vllm-gfx")


def matching(folder: Path, pattern: str) -> list[Path]:
    """A folder that cannot be read, such as another user's home, has none."""
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def replace(path: Path, text: str, end: str = "\n") -> None:
    """Whenever this is interrupted, the file is wholly old or wholly new. A link to it stays a link."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        path.write_text(text + end, encoding="utf-8")
        return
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
