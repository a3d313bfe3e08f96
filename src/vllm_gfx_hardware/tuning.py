"""Launch settings that `vllm-gfx tune` can time on a card. A kernel declares each one once:

    @tuning.Setting
    def is_tiled(tokens: int, rows: int, columns: int) -> list[bool]:
        return [tokens > 12, False, True]

    if is_tiled(len(x), *weights.shape): ...

The function lists the default, and then the other candidates, likeliest first. A call gives the stored choice, or
else the default. The function depends on its arguments alone, which are plain integers, booleans and strings.
A value is stored as its `repr`. torch.compile cannot trace a call, so it belongs inside an operator.
"""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

VARIABLE = "VLLM_GFX_TUNING"
"""The file in which the launcher hands the engine the choices that hold for this card and this build."""

T = TypeVar("T")
Shape = tuple[int | str, ...]
logger = logging.getLogger("vllm.platforms.rocm")


class Place(NamedTuple):
    """What one choice holds for."""

    setting: str
    tokens: int
    """A power of two, which stands for every count above half of it."""
    shape: Shape


values: dict[tuple[object, int, Shape], Any] = {}
offered: dict[Place, list[str]] = {}
"""Each place that a launch has asked for since `use`, with its default and its other candidates."""
on_trial: Mapping[Place, str] | None = None


class Setting(Generic[T]):
    def __init__(self, candidates: Callable[..., Iterable[T]]) -> None:
        self.candidates = candidates
        self.name = f"{candidates.__module__}:{candidates.__name__}"

    def offers(self, tokens: int, *shape: int | str) -> dict[str, T]:
        return {repr(each): each for each in self.candidates(tokens, *shape)}

    def __call__(self, tokens: int, *shape: int | str) -> T:
        if (key := (self, tokens, shape)) not in values:
            place = Place(self.name, 1 << (max(int(tokens), 1) - 1).bit_length(), shape)
            offers = self.offers(tokens, *shape)
            offered[place] = list(offers)
            chosen = (stored() if on_trial is None else on_trial).get(place, "")
            values[key] = offers.get(chosen, next(iter(offers.values())))
        value: T = values[key]
        return value


def use(choices: Mapping[Place, str] | None) -> None:
    """For the tuner and the tests: these choices hold from now on, or with None the stored ones again."""
    global on_trial
    on_trial = choices
    values.clear()
    offered.clear()


def dumps(choices: Mapping[Place, str]) -> str:
    return json.dumps(sorted(([*place, value] for place, value in choices.items()), key=str))


def loads(text: str) -> dict[Place, str]:
    return {Place(name, tokens, tuple(shape)): value for name, tokens, shape, value in json.loads(text)}


@cache
def stored() -> dict[Place, str]:
    try:
        return loads(Path(path).read_text()) if (path := os.environ.get(VARIABLE)) else {}
    except (OSError, ValueError, TypeError) as error:
        logger.warning("The tuned settings in %s cannot be read, so the defaults are used: %s", path, error)
        return {}


def digest() -> str:
    """For the key of torch.compile's cache."""
    return hashlib.sha256(dumps(stored()).encode()).hexdigest() if stored() else ""
