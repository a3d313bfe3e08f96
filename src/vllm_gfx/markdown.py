"""Writes Markdown in which anybody's text stays text."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from vllm_gfx import redaction


def plain(value: object) -> str:
    """Text on one line, which Markdown leaves as it is.

    GitHub makes links of @name and #12 even after a backslash, but not across a comment.
    """
    line = " ".join(redaction.printable(str(value)).split())
    escaped = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
    return re.sub(r"[@#](?=\w)", r"\g<0><!---->", escaped)


def marked_up(cell: str) -> str:
    """A table's cell that is Markdown already."""
    return cell.replace("|", r"\|")


def verbatim(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.strip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], cell: Callable[[Any], str] = plain) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
