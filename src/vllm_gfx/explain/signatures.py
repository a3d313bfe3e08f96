"""What clues.toml and signatures.toml know. They document the fields."""

import re
import tomllib
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vllm_gfx.explain.statements import WORDS


@dataclass(frozen=True, eq=False)
class Clue:
    text: Sequence[str]
    pattern: str = ""

    def fits(self, line: str) -> bool:
        return any(map(line.__contains__, self.text)) and re.search(self.pattern, line) is not None


@dataclass(frozen=True)
class Cause:
    id: str
    why: str
    cure: str
    needs: Sequence[str] = ()
    unless: Sequence[str] = ()
    first_if: Sequence[str] = ()

    def is_favoured(self, facts: Set[str]) -> bool:
        return not facts.isdisjoint(self.first_if)

    def is_possible(self, facts: Set[str]) -> bool:
        is_called_for = not self.needs or not facts.isdisjoint(self.needs)
        return is_called_for and (facts.isdisjoint(self.unless) or self.is_favoured(facts))


@dataclass(frozen=True, eq=False)
class Signature(Clue):
    causes: Sequence[Cause] = ()
    symptom: str = ""
    kind: str = "error"

    def likely(self, facts: Set[str]) -> list[Cause]:
        """The causes that the rest of the log allows, the most likely first."""
        possible = [cause for cause in self.causes if cause.is_possible(facts)]
        return sorted(possible, key=lambda cause: not cause.is_favoured(facts))


@dataclass(frozen=True)
class Catalogue:
    harmless: re.Pattern[str]
    quiet: re.Pattern[str]
    alive: re.Pattern[str]
    starts: Sequence[Clue]
    events: Mapping[str, Clue]
    facts: Mapping[str, Clue]
    signatures: Sequence[Signature]
    unknown: Signature


def load(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@cache
def catalogue() -> Catalogue:
    clues, known = load("clues.toml"), load("signatures.toml")
    advice: dict[str, dict[str, str]] = {}

    def cause(entry: dict[str, Any]) -> Cause:
        if "why" in entry:
            advice[entry["id"]] = {"why": entry["why"], "cure": entry["cure"]}
        return Cause(**(advice[entry["id"]] | entry))

    return Catalogue(
        **{name: re.compile("|".join(patterns)) for name, patterns in clues["lines"].items()},
        starts=[Clue(**entry) for entry in clues["start"]],
        events={name: Clue(**entry) for name, entry in clues["event"].items()},
        facts={name: Clue(**entry) for name, entry in clues["fact"].items()},
        signatures=[
            Signature(causes=list(map(cause, entry.pop("cause"))), **entry) for entry in known["signature"]
        ],
        unknown=Signature(WORDS, causes=list(map(cause, known["unknown"]))),
    )
