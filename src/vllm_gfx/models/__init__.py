"""The table of models. Imports only the standard library, since the engine reads it too."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Family:
    """One entry of families.toml, which documents the fields."""

    name: str
    model_types: tuple[str, ...]
    float16: bool = False
    float16_evidence: str = ""


@cache
def table() -> dict[str, Family]:
    """Every family by its key, in the file's order."""
    document = tomllib.loads(Path(__file__).with_name("families.toml").read_text())
    return {
        key: Family(**facts | {"model_types": tuple(facts["model_types"])}) for key, facts in document.items()
    }


def family_of(model_type: str) -> Family | None:
    return next((family for family in table().values() if model_type in family.model_types), None)


def is_safe_in_float16(model_type: str) -> bool:
    family = family_of(model_type)
    return family is not None and family.float16
