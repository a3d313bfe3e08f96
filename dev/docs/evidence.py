"""What the tests showed for each target, kept in dev/docs/evidence.json for the docs' support table.

As a pytest plugin, this puts in the JUnit XML the hashes of the files that the tests run on. So a result is
held to those files wherever and whenever it is recorded.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from dev.docs import levels
from dev.setup.workspace import ROOT, Failure

FILE = ROOT / "dev/docs/evidence.json"


@dataclass(frozen=True, order=True)
class Result:
    target: str
    level: str
    hash: str
    """Of the files that it rests on, as they were when the test ran."""
    outcome: str
    """Either "passed" or "failed"."""
    test: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.target, self.level, self.test


def label(level: levels.Level, target: str) -> str:
    return f"files of {level.name} on {target}"


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> None:
    hash_of = cache(levels.current_hash)
    for item in items if config.getoption("--junitxml", None) else ():
        dotted = item.nodeid.replace(".py::", ".", 1).replace("/", ".")
        item.user_properties += [(label(*each), hash_of(*each)) for each in levels.reached_by(dotted)]


def read(junit: Path) -> Iterator[Result]:
    """Each test that ran and reaches a level."""
    try:
        tree = ElementTree.parse(junit)
    except ElementTree.ParseError as error:
        raise Failure(f"{junit} is not JUnit XML: {error}") from error
    # A test that crashed its process has no properties of its own.
    hashes = {each.get("name"): each.get("value") for each in tree.iter("property")}
    for case in tree.iter("testcase"):
        module, name = case.get("classname", ""), case.get("name", "")
        failed = case.find("failure") is not None or case.find("error") is not None
        if case.find("skipped") is not None and not failed:
            continue
        for level, target in levels.reached_by(f"{module}.{name}"):
            if not (found := hashes.get(label(level, target))):
                raise Failure(f"{junit} has no hash for {name}: pytest must run with -p {__name__}")
            test = f"{re.sub(r'.*[.](?=test_)', '', module)}::{name}"  # With no folder, so that it can move.
            yield Result(target, level.name, found, "failed" if failed else "passed", test)


def merged(old: Iterable[Result], new: Iterable[Result]) -> list[Result]:
    """A test's new result replaces its old one. If its teardown failed it has two; the failure counts."""
    failures_last = sorted(new, key=lambda result: result.outcome == "failed")
    return sorted({result.key: result for result in (*old, *failures_last)}.values())


def load(file: Path = FILE) -> list[Result]:
    return [
        Result(target, level, found, outcome, test)
        for target, reached in json.loads(file.read_text()).items()
        for level, runs in reached.items()
        for found, outcomes in runs.items()
        for outcome, tests in outcomes.items()
        for test in tests
    ]


def save(results: Iterable[Result], file: Path = FILE) -> None:
    nested: dict[str, Any] = {}
    for each in results:
        run = nested.setdefault(each.target, {}).setdefault(each.level, {}).setdefault(each.hash, {})
        run.setdefault(each.outcome, []).append(each.test)
    file.write_text(json.dumps(nested, indent=1) + "\n")


def stale(results: Collection[Result], root: Path = ROOT) -> set[Result]:
    known = {level.name: level for level in levels.LEVELS}
    hash_of = cache(levels.current_hash)
    return {each for each in results if each.hash != hash_of(known[each.level], each.target, root)}


def summary(results: Collection[Result], outdated: Collection[Result]) -> str:
    """One cell of the support table. Once all of it is stale, no further change to a file alters it."""
    counts = Counter((each.outcome, each in outdated) for each in results)
    old = counts["passed", True] + counts["failed", True]
    parts = {
        f"**{counts['failed', False]} failed**": counts["failed", False],
        f"{counts['passed', False]} passed": counts["passed", False],
        "stale" if old == len(results) else f"{old} stale": old,
        f"of which **{counts['failed', True]} failed**": counts["failed", True],
    }
    return ", ".join(part for part, count in parts.items() if count) or "-"
