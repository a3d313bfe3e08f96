"""Reads a `vllm serve` command line as vLLM's parser would, without importing it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import click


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
def known() -> dict[str, tuple[str, str]]:
    """For each spelling, the full name and how many values it takes: 0, 1, ? or +."""
    lines = Path(__file__).with_name("vllm_flags.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {spelling: (row[0], row[-1]) for row in rows for spelling in row[:-1]}


def resolve(spelling: str) -> tuple[str, str]:
    """Another release may have flags that we do not know. They keep their name and take what follows."""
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


def not_yaml(error: Exception) -> str:
    """The error's own text quotes the line, which may hold a key."""
    return " at ".join(["is not valid YAML", *re.findall(r"line \d+", str(error))[-1:]])


def load_config(path: str, *, is_copied: bool = False) -> dict[Any, Any]:
    """A file of which vLLM gets only a copy may have any name, and any encoding that YAML allows."""
    import yaml  # Slow to import, and most starts have no file.

    try:
        if not is_copied and not path.endswith((".yaml", ".yml")):
            raise ValueError("vLLM needs its name to end in .yaml or .yml")
        content = Path(path).read_bytes()
        settings = yaml.safe_load(content if is_copied else content.decode("utf-8-sig"))
        if not isinstance(settings, dict):
            raise ValueError("it must hold lines of `flag: value`")
    except yaml.YAMLError as error:
        raise click.UsageError(f"--config {path} {not_yaml(error)}") from None
    except UnicodeDecodeError:
        raise click.UsageError(f"cannot use --config {path}: save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot use --config {path}: {getattr(error, 'strerror', error)}") from None
    return settings


def switch_off(key: object) -> set[str]:
    """The flag that turns a setting off, if it has one."""
    return {f"--no-{key}".replace("_", "-")} & known().keys()


def config_words(settings: dict[Any, Any]) -> Iterator[str]:
    """The words that vLLM puts in place of a --config file."""
    for key, value in settings.items():
        if value is True:
            yield f"--{key}"
        elif value is False:
            yield from switch_off(key)
        elif isinstance(value, list):
            yield from [f"--{key}", *map(str, value)] if value else []
        else:
            yield from [
                f"--{key}",
                json.dumps(value, default=str, skipkeys=True) if isinstance(value, dict) else str(value),
            ]
