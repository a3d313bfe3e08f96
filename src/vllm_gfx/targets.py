"""The table of gfx targets. Imports only the standard library, since the set-up scripts use it."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


class UnknownTarget(ValueError):
    """A target list that is empty or has a name that is not in the table."""


@dataclass(frozen=True)
class Target:
    """One entry of targets.toml, which documents the fields."""

    name: str
    family: str
    products: tuple[str, ...]
    wave: int = 0
    lds_bytes: int = 0
    matrix: str = "none"
    bf16: str = "yes"
    fp8: str = "none"
    integrated: bool = False
    hipblaslt: bool = False
    composable_kernel: bool = False
    aiter: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.family != "cpu"


@cache
def table() -> dict[str, Target]:
    """Every target by name, in the file's order."""
    entries = tomllib.loads(Path(__file__).with_name("targets.toml").read_text())["targets"]
    return {
        name: Target(name=name, **{**entry, "products": tuple(entry["products"])})
        for name, entry in entries.items()
    }


def parse_list(text: str) -> tuple[str, ...]:
    """The targets in a typed list, sorted and without repeats, whatever the case and separators."""
    names = sorted(set(re.findall(r"[^,;\s]+", text.lower())))
    unknown = [name for name in names if name not in table()]
    if unknown or not names:
        problem = f"unknown target {', '.join(unknown)}" if unknown else "the list of targets is empty"
        raise UnknownTarget(f"{problem}; valid targets: {', '.join(table())}")
    return tuple(names)
