"""What the tests showed for each target, kept in checks/evidence.json for the docs' support table."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from devkit.workspace import ROOT
from vllm_gfx import targets

FILE = ROOT / "checks/evidence.json"
# Each level, and the start of the dotted names of the tests that reach it.
LEVELS = {
    "evaluated": "tests.nix.test_outputs.test_a_target_has_every_output",
    "compiled": "checks.audit.",
    "executed": "checks.execute.",
    "served": "tests.engine.",
}
# These tests are about one target, so their names do not give it.
ONLY_FOR = {"executed": "gfx906", "served": "cpu"}

Evidence = dict[str, dict[str, dict[str, int]]]
"""For each target and level, how many tests passed and failed."""


def outcomes(results: Path) -> Iterator[tuple[str, str, bool]]:
    """The target, the level and the success of each test that ran."""
    for case in ElementTree.parse(results).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        if case.find("skipped") is not None:
            continue
        passed = case.find("failure") is None and case.find("error") is None
        named = [word for word in re.split(r"\W+", name.partition("[")[2]) if word in targets.table()]
        for level, start in LEVELS.items():
            if name.startswith(start):
                for target in [ONLY_FOR[level]] if level in ONLY_FOR else named[:1]:
                    yield target, level, passed


def load() -> Evidence:
    evidence: Evidence = json.loads(FILE.read_text())
    return evidence


def merged(old: Evidence, results: Path) -> Evidence:
    """`old`, with each level of a target that these results reach replaced."""
    new: Evidence = {}
    for target, level, passed in outcomes(results):
        counts = new.setdefault(target, {}).setdefault(level, {"passed": 0, "failed": 0})
        counts["passed" if passed else "failed"] += 1
    return {target: old.get(target, {}) | new.get(target, {}) for target in targets.table()}


def record(results: Path) -> None:
    lines = [
        f"{json.dumps(target)}: {json.dumps(levels)}" for target, levels in merged(load(), results).items()
    ]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
