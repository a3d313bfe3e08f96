"""The table of gfx targets. Imports only the standard library, since the set-up scripts use it."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any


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
    memory_gib: int = 32
    hipblaslt: bool = False
    composable_kernel: bool = False
    aiter: bool = False
    skinny_gemm: bool = False
    paged_attention: bool = False
    mxfp4_moe: bool = False
    octave_cache: bool = False
    compatible: str | None = None
    compatibility: str = "safe"
    other_names: tuple[str, ...] = ()
    processors: tuple[str, ...] = ()
    device_ids: tuple[int, ...] = ()
    env: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    one_gpu_env: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)
    multi_gpu_env: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)

    @property
    def is_gpu(self) -> bool:
        return self.family != "cpu"

    @property
    def is_known_gpu(self) -> bool:
        """Whether the table states this GPU's facts. For any other chip, the fields have only their defaults."""
        return self.is_gpu and self.name in table()

    @property
    def lacks_matrix_unit(self) -> bool:
        return self.is_known_gpu and self.matrix == "none"


def entry(name: str, facts: dict[str, Any]) -> Target:
    lists: dict[str, Any] = {key: tuple(value) for key, value in facts.items() if isinstance(value, list)}
    return Target(name=name, **(facts | lists))


@cache
def document() -> dict[str, dict[str, dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name("targets.toml").read_text())


def stated_facts() -> set[str]:
    """The fields that every GPU target states, with one value. A patch can be chosen by them."""
    gpus = (facts for facts in document()["targets"].values() if facts["family"] != "cpu")
    return set.intersection(*({key for key in gpu if not isinstance(gpu[key], list | dict)} for gpu in gpus))


@cache
def sections() -> dict[str, dict[str, Target]]:
    return {
        section: {name: entry(name, facts) for name, facts in entries.items()}
        for section, entries in document().items()
    }


def table() -> dict[str, Target]:
    """Every target by name, in the file's order."""
    return sections()["targets"]


def gpu_targets() -> tuple[str, ...]:
    return tuple(name for name, target in table().items() if target.is_gpu)


@cache
def chips() -> dict[str, Target]:
    """The targets, and then the chips that no build has code for."""
    return table() | sections()["chips"]


def chip(name: str) -> Target:
    return chips().get(name) or Target(name, family="unknown", products=())


def facts(architecture: str) -> Target:
    """Of a GPU as the runtime names it, such as gfx906:xnack-. A chip with no build has its twin's."""
    found = chip(architecture.partition(":")[0])
    return table()[found.compatible] if found.compatible and not found.is_known_gpu else found


def words(text: str) -> list[str]:
    """Of a typed list, in lower case, whatever separates them."""
    return re.findall(r"[^,;\s]+", text.lower())


def parse_list(text: str) -> tuple[str, ...]:
    """The targets in a typed list, sorted and without repeats, whatever the case and separators."""
    names = sorted(set(words(text)))
    unknown = [name for name in names if name not in table()]
    if unknown or not names:
        problem = f"unknown target {', '.join(unknown)}" if unknown else "the list of targets is empty"
        raise UnknownTarget(f"{problem}; valid targets: {', '.join(table())}")
    return tuple(names)
