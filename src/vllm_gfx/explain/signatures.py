"""The known failures of signatures.toml, which documents the fields."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Signature:
    id: str
    text: Sequence[str]
    cause: str
    cure: str
    pattern: str = ""
    log_has: Sequence[str] = ()
    symptom: str = ""

    def fits(self, line: str) -> bool:
        return any(text in line for text in self.text) and re.search(self.pattern, line) is not None


@dataclass(frozen=True)
class Catalogue:
    ready: Sequence[str]
    consequences: Sequence[str]
    harmless: re.Pattern[str]
    signatures: Sequence[Signature]


@cache
def catalogue() -> Catalogue:
    data = tomllib.loads(Path(__file__).with_name("signatures.toml").read_text())
    return Catalogue(
        ready=data["ready"],
        consequences=data["consequences"],
        harmless=re.compile("|".join(data["harmless"])),
        signatures=[Signature(**entry) for entry in data["signature"]],
    )
