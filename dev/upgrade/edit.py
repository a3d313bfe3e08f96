"""Changes several files of a checkout at once: all of them or none, and none that was edited meanwhile."""

import fcntl
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dev.setup.workspace import Failure


def find_checkout(start: Path) -> Path | None:
    return next((each for each in (start, *start.parents) if (each / "pkgs/pins.toml").is_file()), None)


def read(checkout: Path, paths: Iterable[str]) -> dict[str, str]:
    return {path: (checkout / path).read_text() for path in paths}


@dataclass(frozen=True)
class Edit:
    checkout: Path
    before: Mapping[str, str]
    """The files as they were when the work began."""
    after: Mapping[str, str]

    @property
    def changed(self) -> list[str]:
        return [path for path, text in self.after.items() if text != self.before[path]]

    def refuse_other_edits(self) -> None:
        for path, text in read(self.checkout, self.before).items():
            if text != self.before[path]:
                raise Failure(f"{path} was edited meanwhile, so nothing was changed; run it again")

    def draft(self, path: str, suffix: str, text: str, cleanup: ExitStack) -> Path:
        draft = self.checkout / f"{path}.{os.getpid()}.{suffix}"
        cleanup.callback(draft.unlink, missing_ok=True)
        draft.write_text(text)
        shutil.copymode(self.checkout / path, draft)
        return draft

    def finish(self, announce: Callable[[], None] = lambda: None) -> None:
        """A script's last act. All that can fail comes first, and then no signal interrupts it any more."""
        with ExitStack() as cleanup, ExitStack() as undo:
            cleanup.callback(os.close, lock := os.open(self.checkout, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
            new = {path: self.draft(path, "new", self.after[path], cleanup) for path in self.changed}
            old = {path: self.draft(path, "old", self.before[path], cleanup) for path in self.changed}
            self.refuse_other_edits()
            announce()
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
            self.refuse_other_edits()  # A pager may have held up the announcement.
            for path in self.changed:
                new[path].replace(self.checkout / path)
                undo.callback(old[path].replace, self.checkout / path)
            undo.pop_all()
