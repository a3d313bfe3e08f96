"""Reads a `vllm serve` command line as vLLM's parser would, without importing it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FAST, NO_FAST = OURS = ("--fast", "--no-fast")
"""The launcher's own switches that a --config file can set too."""


@dataclass(frozen=True)
class Flag:
    """One use of a flag, or with an empty name, a word that belongs to no flag."""

    name: str
    """Its full name, whatever was typed."""
    key: str
    """The `a.b` of `--flag.a.b`."""
    values: tuple[str, ...]
    words: tuple[str, ...]
    """As typed."""


@cache
def rows() -> list[list[str]]:
    lines = Path(__file__).with_name("vllm_flags.txt").read_text().splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


@cache
def known() -> dict[str, tuple[str, str]]:
    """For each spelling, the full name and how many values it takes: 0, 1, ? or +."""
    return {spelling: (row[0], row[-2]) for row in rows() for spelling in row[:-2]}


def in_groups(*groups: str) -> set[str]:
    """The flags that `vllm serve --help=GROUP` lists."""
    return {row[0] for row in rows() if row[-1] in groups}


def resolve(spelling: str) -> tuple[str, str]:
    """Another release may have flags that we do not know. They keep their name and take what follows."""
    if spelling in OURS:
        return spelling, "0"
    if spelling in known():
        return known()[spelling]
    longer = {flag for name, flag in known().items() if name.startswith(spelling)}
    return longer.pop() if len(longer) == 1 else (spelling, "+")


def is_flag(word: str) -> bool:
    return bool(re.match(r"-(?![\d.]+$)[^\s=]+(=|$)", word))


def split(word: str) -> tuple[str, str, str | None]:
    """A flag's spelling, its dotted key, and the value that is part of the same word."""
    if word.startswith("-O"):
        return "--optimization-level", "", word[2:].removeprefix("=") or None
    head, equals, value = word.partition("=")
    spelling, _, key = head.partition(".")
    if spelling.startswith("--"):
        spelling = spelling.replace("_", "-")
    elif spelling not in known() and word[:2] in known():
        return word[:2], "", word[2:]
    return spelling, key, value if equals else None


def scan(words: Sequence[str]) -> Iterator[Flag]:
    start = 0
    while start < len(words):
        end = start + 1
        if not is_flag(words[start]):
            yield Flag("", "", (words[start],), (words[start],))
        else:
            spelling, key, attached = split(words[start])
            name, takes = resolve(spelling)
            most = 0 if attached is not None else 1 if key else {"0": 0, "+": len(words)}.get(takes, 1)
            while end < len(words) and end - start <= most and (key or not is_flag(words[end])):
                end += 1
            values = tuple(words[start + 1 : end]) if attached is None else (attached,)
            yield Flag(name, key, values, tuple(words[start:end]))
        start = end
