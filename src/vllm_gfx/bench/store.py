"""A result file while runs are added to it. Nothing that it held is lost unless it is measured again."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_gfx.bench import results
from vllm_gfx.bench.results import Case, Results, Run
from vllm_gfx.bench.schema import Invalid

START_AGAIN = "--fresh measures again, and --output names another place"


def free_names(path: Path) -> Iterator[Path]:
    """The path itself, then with -2, -3 and so on, less those that are taken."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return (each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[Results | None]:
    """Keeps other runs away from the file, and gives what it holds."""
    if path.exists() and not path.is_file():
        raise Invalid(f"{path}: results go to a regular file, and this is not one")
    path.parent.mkdir(parents=True, exist_ok=True)
    name = Path(os.path.realpath(path))
    name = name.with_name(f".{name.name}.lock")
    with name.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), name.stat()):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise Invalid(f"{path}: another run is writing to it; --output names another place") from None
        try:
            yield results.load(path) if os.path.lexists(path) and path.stat().st_size else None
        finally:
            name.unlink(missing_ok=True)


def passed(case: Case | None) -> list[Run]:
    return [run for run in case.runs if run.error is None] if case else []


def timed(case: Case | None) -> list[Run]:
    return [run for run in case.runs if run.speed] if case else []


def merged(old: Results, new: Results, fresh: bool) -> Results:
    """The new file's cases with the old file's passed runs, unless `fresh`, and its other cases."""
    for what, was, wanted in (("build", old.build, new.build), ("host", old.host, new.host)):
        if was != wanted:
            if not fresh and any(map(passed, old.cases)):
                raise Invalid(f"it has results of another {what}")
            return new
    cases = {case.name: case for case in old.cases}
    for case in new.cases:
        kept = [] if fresh else passed(cases.get(case.name))
        if kept and cases[case.name].settings != case.settings:
            raise Invalid(f"it has results of {case.name} with other settings")
        cases[case.name] = replace(case, runs=kept)
    return replace(new, cases=list(cases.values()))


def replaces(new: Results, old: Results) -> bool:
    """Whether `new` has timed all that `old` had, as often, with the same build, host and settings."""
    return all(
        (new.build, new.host) == (old.build, old.host)
        and (again := new.case(case.name))
        and again.settings == case.settings
        and len(timed(again)) >= len(timed(case))
        for case in old.cases
        if timed(case)
    )


@dataclass
class Store:
    path: Path
    old: Results | None
    results: Results

    @classmethod
    def of(cls, path: Path, old: Results | None, new: Results, fresh: bool) -> "Store":
        try:
            return cls(path, old, merged(old, new, fresh) if old else new)
        except Invalid as error:
            raise Invalid(f"{path}: {error}; {START_AGAIN}") from None

    def runs(self, name: str) -> list[Run]:
        return next(case.runs for case in self.results.cases if case.name == name)

    def needs(self, name: str, repeat: int) -> bool:
        """A case that has failed is not repeated."""
        return len(self.runs(name)) <= repeat and all(run.error is None for run in self.runs(name))

    def add(self, name: str, run: Run) -> None:
        self.runs(name).append(run)
        results.save(self.results, self.path)

    @contextlib.contextmanager
    def writing(self, say: Callable[[str], None]) -> Iterator[None]:
        """Results that have to make room stay in a copy until they have been measured again."""
        copy = None
        if self.old and not replaces(self.results, self.old):
            copy = next(free_names(self.path.with_stem(f"{self.path.stem}-before")))
            shutil.copy(self.path, copy)
            say(f"The earlier results stay in {copy} until they have all been measured again.")
        results.save(self.results, self.path)
        yield
        if copy and self.old and replaces(self.results, self.old):
            copy.unlink(missing_ok=True)
