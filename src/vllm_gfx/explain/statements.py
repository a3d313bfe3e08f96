"""Recognises a line that says what went wrong, and finds its reason where that is on the next lines."""

import re
from collections.abc import Iterable

EXCEPTION = re.compile(
    r"(?<![\w.])(?:[\w.]*(?:Error|Exception)(?:\(\w+\))?: |(?:torch|triton)\.[\w.]+\.[A-Z]\w+: "
    r"|(?<!  )(?<!import )(?<!, )[\w.]+(?:Error|Exception):?\s*$)"
)
LAST_WORDS = re.compile(
    r"LLVM ERROR|terminate called|aborting with error|command not found|FATAL ERROR|Assertion .{1,200} failed"
    r"|Failed: Cuda error|Fatal Python error|NCCL WARN (?=.*(?:[Ff]ail|[Ee]rror))"
)
MESSAGE = re.compile(r"\b(?:[Ee]rror|ERROR): ")
UNEXPLAINED = re.compile(
    r"(?:ERROR|CRITICAL) \d\d-\d\d |Traceback \(most recent call last\)"
    r"|ERROR:root:|\[Error\] |Main process exited, code=exited, status=[1-9]"
)
FORMS = (EXCEPTION, LAST_WORDS, MESSAGE, UNEXPLAINED)
"""The most telling first."""
WORDS = (
    *("rror", "ERROR", "CRITICAL", "Exception", "Traceback", "torch.", "triton.", "terminate called"),
    *("command not found", "Assertion", "NCCL WARN", "Main process exited"),
)
"""A line of any of those forms has one of these."""

REASON_FOLLOWS = re.compile(r"(?::|validation errors? for \S+|Client Error\.(?: \(.*\))?)\s*$")
REASON_LINES = 3
PROCESS = re.compile(r"pid=(\d+)")


def form(text: str) -> int | None:
    """Its place in FORMS."""
    return next((place for place, each in enumerate(FORMS) if each.search(text)), None)


def process(text: str) -> str:
    return found[1] if (found := PROCESS.search(text)) else ""


def with_reason(text: str, following: Iterable[str]) -> str:
    """Joins the lines that continue this one. They begin as it does, and may stand among another's."""
    start = next((found.start() for each in FORMS[:-1] if (found := each.search(text, 0, 1000))), None)
    if start is None:
        return text
    prefix = re.compile(
        r"\d+".join(map(re.escape, re.split(r"\d+", text[:start].rstrip()))) + " ?" * (start > 0)
    )
    parts = [text.rstrip()]
    for line in following:
        same = prefix.match(line) if process(line) == process(text) else None
        if not same or not (rest := line[same.end() :]).strip():
            continue
        continues = rest.startswith(" ") or REASON_FOLLOWS.search(parts[-1][-200:])
        if not continues or len(parts) > REASON_LINES or re.match(r' *(File "|Traceback|For further)', rest):
            break
        parts.append(rest.strip())
    return " ".join(parts)
