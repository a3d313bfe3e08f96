"""Keeps tokens and keys out of what we print."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from vllm_gfx.launch import flags

HIDDEN = "***"
SECRET_NAME = re.compile(
    r"(key|token|secret|password|credential|authorization)$|keys$|watermark", re.IGNORECASE
)
IN_ADDRESS = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\w\?)[\w-]+=[^\s\"']+")


def text(content: str) -> str:
    """Hides the user, password and query of an address."""
    return IN_ADDRESS.sub(HIDDEN, content)


def serials(content: str) -> str:
    """A GPU's UUID is its serial number."""
    return re.sub(r"(?i)(?<=GPU-)[0-9a-f]+", HIDDEN, content)


def data(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: HIDDEN if SECRET_NAME.search(key) else data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [data(item) for item in value]
    return text(value) if isinstance(value, str) else value


def word(value: str) -> str:
    try:
        parsed = json.loads(value)
    except ValueError:
        is_suspect = value.startswith("{") and any(map(SECRET_NAME.search, re.findall(r"\w+", value)))
        return HIDDEN if is_suspect else text(value)
    return value if json.dumps(data(parsed)) == json.dumps(parsed) else json.dumps(data(parsed))


def command(words: Sequence[str]) -> Iterator[str]:
    is_awaited = False  # A key that starts with a dash looks like a flag.
    for flag in flags.scan(words):
        if is_awaited and flag.name not in flags.known():
            yield from (HIDDEN for _ in flag.words)
            continue
        is_secret = any(SECRET_NAME.search(name) for name in (flag.name, *flag.key.split(".")))
        values = [HIDDEN if is_secret else word(value) for value in flag.values]
        if len(flag.words) > len(values):
            yield from (flag.words[0], *values)
        else:
            yield flag.words[0].removesuffix(flag.values[0]) + values[0]
        is_awaited = is_secret and not flag.values
