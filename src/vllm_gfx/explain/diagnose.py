"""Tells the first real error of a log from the noise before it and the tracebacks after it."""

import re
from dataclasses import dataclass, field
from typing import BinaryIO

from vllm_gfx.explain.lines import Line, Reader
from vllm_gfx.explain.quote import quote
from vllm_gfx.explain.signatures import Signature, catalogue

LEVEL = re.compile(r"(?<!NCCL )\b(DEBUG|INFO|WARNING|ERROR|CRITICAL)\b(?!=)|\w(Warning): ")
LEVEL_WITHIN = 250
EXCEPTION = re.compile(r"\b\w+(?:Error|Exception)(?:: +\S|\s*$)|\bException: ")
MESSAGE = re.compile(r"\b(?:[Ee]rror|ERROR): ")
CRASH_WORDS = (
    "Segmentation fault",
    "Illegal instruction",
    "Bus error",
    "core dumped",
    "Killed",
    "LLVM ERROR",
    "died unexpectedly",
    "HW Exception by GPU",
    "aborting with error",
    "terminate called",
    "command not found",
    # systemd's words.
    "status=9/KILL",
    "code=dumped",
    "'oom-kill'",
)
TRACEBACK = "Traceback (most recent call last)"
ERROR_WORDS = ("Error", "error", "ERROR", "CRITICAL", "Exception", TRACEBACK, *CRASH_WORDS)

UNKNOWN = Signature(
    id="unknown",
    text=("Error", "error", *CRASH_WORDS),
    cause="No signature fits this error, so its own words are the best guide.",
    cure="Read the log around this line, and run `vllm-gfx doctor` to check the host. If a process just died,"
    " look in `dmesg` for the out-of-memory killer.",
)


@dataclass(frozen=True)
class Finding:
    id: str
    line: int | None
    message: str
    cause: str
    fix: str
    severity: str = "error"


@dataclass(frozen=True)
class Diagnosis:
    lines: int
    findings: list[Finding]
    """The first real error, then each other known failure once."""


def level(text: str) -> str | None:
    found = LEVEL.search(text, 0, LEVEL_WITHIN)
    return (found[1] or found[2]).upper() if found else None


def states_an_error(text: str) -> bool:
    """Whether a line says what went wrong, as an exception, a crash or a program's last words do."""
    if EXCEPTION.search(text) or any(word in text for word in CRASH_WORDS):
        return True
    return MESSAGE.search(text) is not None and ("ERROR: " in text or level(text) is None)


@dataclass
class Evidence:
    """The first line of each kind, which is all that is kept of a log."""

    errors: dict[str, Line] = field(default_factory=dict)
    """By signature. Here and in `hints`, UNKNOWN stands for the lines that fit none."""
    hints: dict[str, Line] = field(default_factory=dict)
    """Known failures that were logged as less than errors, and errors that do not say what went wrong."""
    consequence: Line | None = None
    context: set[str] = field(default_factory=set)

    def add(self, line: Line) -> None:
        known, text = catalogue(), line.text
        self.context.update(word for each in known.signatures for word in each.log_has if word in text)
        if known.harmless.search(text):
            return
        if any(word in text for word in known.ready) and not self.consequence:
            self.hints.clear()
            self.errors.pop(UNKNOWN.id, None)
        quiet = level(text) in ("DEBUG", "INFO", "WARNING")
        fitting = [each for each in known.signatures if each.fits(text)]
        for signature in fitting:
            (self.hints if quiet else self.errors).setdefault(signature.id, line)
        if quiet:
            return
        if any(word in text for word in known.consequences):
            self.consequence = self.consequence or line
        elif states_an_error(text):
            self.errors.setdefault(UNKNOWN.id, line)
        elif level(text) or TRACEBACK in text:
            self.hints.setdefault(UNKNOWN.id, line)

    def in_order(self, lines: dict[str, Line]) -> list[tuple[Signature, Line]]:
        """Each line with the first signature that fits it and the rest of the log."""
        best: dict[Line, Signature] = {}
        for each in [*catalogue().signatures, UNKNOWN]:
            if each.id in lines and (not each.log_has or self.context.intersection(each.log_has)):
                best.setdefault(lines[each.id], each)
        return [(best[line], line) for line in sorted(best, key=lambda line: line.number)]

    def findings(self) -> list[Finding]:
        hints = self.in_order(self.hints)
        ranked = [
            *self.in_order(self.errors),
            *(hint for hint in hints if hint[0] is not UNKNOWN),
            *([(UNKNOWN, self.consequence)] if self.consequence else []),
            *hints,
        ]
        found: dict[str, Finding] = {}
        for each, line in ranked:
            if each.id not in found and (each is not UNKNOWN or not found):
                found[each.id] = Finding(
                    each.id, line.number, quote(line.text, each.text), each.cause, each.cure
                )
        return list(found.values())


def diagnose(log: BinaryIO) -> Diagnosis:
    known = catalogue()
    words = {word for each in known.signatures for word in (*each.text, *each.log_has)}
    reader = Reader(log, {*words, *known.ready, *known.consequences, *ERROR_WORDS})
    evidence = Evidence()
    for line in reader:
        evidence.add(line)
    return Diagnosis(reader.count, evidence.findings())


def describe(findings: list[Finding]) -> str:
    return "\n\n".join(
        f"{'Also' if index else 'First error'}{f', line {each.line}' if each.line else ''} ({each.id}):\n"
        f"  {each.message}\n  Cause: {each.cause}\n  Cure:  {each.fix}"
        for index, each in enumerate(findings)
    )
