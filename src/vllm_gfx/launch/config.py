"""A --config file, read as vLLM reads it."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import click

from vllm_gfx import redaction
from vllm_gfx.launch import flags

MOST_BYTES = 256 * 1024
MOST_VALUES = 100_000
MOST_DEPTH = 32


class TooLarge(Exception):
    """The file, or what its aliases stand for."""


def check_size(document: Any) -> None:
    """An alias counts each time that it is used, since a few lines of them can stand for gigabytes."""
    values = characters = 0
    pending = [(document, 0)]
    while pending:
        node, depth = pending.pop()
        values += 1
        if isinstance(node, tuple):  # A key and its value.
            pending += [(each, depth) for each in node]
        elif isinstance(node.value, str):
            characters += len(node.value)
        else:
            pending += [(each, depth + 1) for each in node.value]
        if depth > MOST_DEPTH:
            raise RecursionError
        if values + len(pending) > MOST_VALUES or characters > MOST_BYTES:
            raise TooLarge


def parse(content: str | bytes) -> dict[str, Any]:
    import yaml  # Slow to import, and most starts have no file.

    try:
        loader = yaml.SafeLoader(content)
        if document := loader.get_single_node():
            check_size(document)
        settings = document and loader.construct_document(document)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # The error's own text quotes the line, which may hold a key.
        line = re.findall(r"line \d+", str(error))[-1:] if isinstance(error, yaml.YAMLError) else []
        raise ValueError(" at ".join(["it is not valid YAML", *line])) from None
    if not isinstance(settings, dict) or not all(isinstance(key, str) for key in settings):
        raise ValueError("it must hold lines of `flag: value`")
    try:
        json.dumps([value for value in settings.values() if isinstance(value, dict)])
    except TypeError:
        raise ValueError(
            "a nested setting holds what JSON cannot, such as a date; put it in quotes"
        ) from None
    if settings.get("model", "") is None:
        raise ValueError("model has no value")
    for key, value in settings.items():
        # vLLM would take the word that is left over for the model's name.
        if not all(flag.name for flag in flags.scan(list(words({key: value})))):
            is_switch = flags.resolve(flags.split(f"--{key}")[0])[1] == "0"
            raise ValueError(
                f"{redaction.word(key)} takes {'a plain true or false' if is_switch else 'one value'}"
            )
    return settings


def load(path: str, *, is_copied: bool = False) -> dict[str, Any]:
    """A file of which vLLM gets only a copy may have any name, and any encoding that YAML allows."""
    try:
        if not is_copied and not path.endswith((".yaml", ".yml")):
            raise ValueError("vLLM needs its name to end in .yaml or .yml")
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise TooLarge
        return parse(content if is_copied else content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        problem = "save it as UTF-8"
    except TooLarge:
        problem = f"it holds more than the {MOST_BYTES // 1024} KiB that a file of settings may"
    except RecursionError:
        problem = f"it is nested more than {MOST_DEPTH} deep"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    raise click.UsageError(f"cannot use --config {redaction.word(path)}: {problem}")


def switch_off(key: str) -> list[str]:
    """The flag that turns a setting off, if it has one."""
    return [name] if (name := f"--no-{key}".replace("_", "-")) in (*flags.known(), *flags.OURS) else []


def words(settings: Mapping[str, Any]) -> Iterator[str]:
    """The words that stand for the file's settings."""
    for key, value in settings.items():
        if value is True:
            yield f"--{key}"
        elif value is False:
            yield from switch_off(key)
        elif isinstance(value, list):
            yield from [f"--{key}", *map(str, value)] if value else []
        else:
            yield from [f"--{key}", json.dumps(value) if isinstance(value, dict) else str(value)]
