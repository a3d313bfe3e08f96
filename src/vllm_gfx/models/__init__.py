"""The table of models. Imports only the standard library, since the engine reads it too."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Family:
    """One entry of families.toml, which documents the fields."""

    name: str
    model_types: tuple[str, ...]
    other_names: Sequence[str] = field(default=(), hash=False)
    float16: bool = False
    float16_evidence: str = ""
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    gguf: str | None = None
    models: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)


@cache
def document(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def table() -> dict[str, Family]:
    """Every family by its key, in the file's order."""
    return {
        key: Family(**facts | {"model_types": tuple(facts["model_types"])})
        for key, facts in document("families").items()
    }


def family_of(model_type: str) -> Family | None:
    return next((family for family in table().values() if model_type in family.model_types), None)


def is_safe_in_float16(model_type: str) -> bool:
    family = family_of(model_type)
    return family is not None and family.float16
