"""Finds what ended the latest start in a log, and says why and what to do."""

import re
from collections import deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import BinaryIO

from vllm_gfx.explain import context, lines, statements
from vllm_gfx.explain.life import Candidate, History
from vllm_gfx.explain.lines import Line
from vllm_gfx.explain.quote import quote
from vllm_gfx.explain.signatures import catalogue
from vllm_gfx.findings import Finding

LOG_WITHIN = 16_000_000
"""A file is given up on when this many characters have had no line like a log's."""
LOG_LINE = re.compile(
    r"\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)[ :\]]|\d\d:\d\d:\d\d|\[ *\d+\.\d{6}\] |[Ww]arning: "
    r"|amdgpu[ :\]]|gpus   \d|cpu    no|vllm-gfx: "
)
REMEMBERED = 10_000
LINES_AHEAD = 12
"""How far a reason is looked for."""

UNKNOWN = catalogue().unknown.causes[0]


@dataclass(frozen=True)
class Diagnosis:
    lines: int
    findings: list[Finding]
    """What ended the latest start, then each other known failure in it once."""
    is_log: bool = True
    earlier_failure: tuple[int, int] | None = None
    """Of the last earlier start that failed: the line of its error, and its last line."""


def shape(text: str) -> bytes:
    """Without its numbers, a line is nearly always one that has been seen before."""
    return text.encode(errors="replace").translate(None, b"0123456789")


@cache
def keywords() -> set[bytes]:
    known = catalogue()
    clues = (*known.starts, *known.events.values(), *known.facts.values(), *known.signatures, context.CLUE)
    return {shape(word) for words in (statements.WORDS, *(clue.text for clue in clues)) for word in words}


def may_matter(text: str, irrelevant: set[int]) -> bool:
    """Whether a line has any word that we know. `irrelevant` remembers those that had none."""
    line = shape(text)
    if hash(line) in irrelevant:
        return False
    if any(map(line.__contains__, keywords())):
        return True
    if len(irrelevant) == REMEMBERED:
        irrelevant.clear()
    irrelevant.add(hash(line))
    return False


def follow(log: Iterator[Line]) -> Diagnosis:
    known, history, ahead = catalogue(), History(), deque[Line]()
    irrelevant: set[int] = set()
    number, is_log = 0, False
    while line := ahead.popleft() if ahead else next(log, None):
        number, text, end = line
        if not is_log:
            if end > LOG_WITHIN:
                break
            if text.count(lines.UNREADABLE) > 4:
                continue
            is_log = bool(LOG_LINE.search(text))
        if history.latest.has_candidates and known.alive.search(text):
            history.latest.on_answer()
        elif may_matter(text, irrelevant) and not known.harmless.search(text):
            is_below_error = bool(known.quiet.search(text))
            if not is_below_error:
                ahead.extend(islice(log, LINES_AHEAD - len(ahead)))
                line = Line(number, statements.with_reason(text, (each.text for each in ahead)))
            history.read(line, is_below_error)
            is_log = is_log or history.latest.has_candidates
        if history.latest.unknown and "INFO " in text and known.quiet.search(text):
            history.latest.on_progress(text)
    facts = history.latest.context.facts()
    findings = [finding(each, facts) for each in history.latest.candidates()]
    return Diagnosis(number, findings, is_log, history.earlier_failure)


def diagnose(log: BinaryIO) -> Diagnosis:
    return follow(lines.read(log))


def numbered(texts: Sequence[str]) -> str:
    return (
        texts[0] if len(texts) == 1 else " ".join(f"({place}) {text}" for place, text in enumerate(texts, 1))
    )


def finding(candidate: Candidate, facts: Set[str]) -> Finding:
    signature, (number, text, _) = candidate.signature or catalogue().unknown, candidate.line
    causes = signature.likely(facts)
    message = quote(text, signature.text)
    why, cure = numbered([each.why for each in causes]), numbered([each.cure for each in causes])
    return Finding(causes[0].id, "error", message, fix=cure, cause=why, line=number)


def describe(findings: list[Finding]) -> str:
    def rows(text: str) -> str:
        return re.sub(r" (?=\(\d\) )", "\n" + " " * len("  Cause: "), text)

    return "\n\n".join(
        f"{'Also' if index else 'First error'}{f', line {each.line}' if each.line else ''} ({each.id}):\n"
        f"  {each.message}\n  Cause: {rows(each.cause)}\n  Cure:  {rows(each.fix)}"
        for index, each in enumerate(findings)
    )
