"""What the check found on one card, as it is kept, and in words."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from vllm_gfx import markdown, redaction
from vllm_gfx.card import parts
from vllm_gfx.findings import Finding
from vllm_gfx.launch.findings import listing

SKIP = "--skip-card-check"
AGAIN = "vllm-gfx doctor --check-card"
DOWN = "down"
OUTCOMES = {
    "passed": "passed",
    "wrong": "gave a wrong result",
    "fault": "faulted",
    "hang": "hung",
    DOWN: "was running when the machine or its GPU stopped",
    "error": "raised an error",
    "late": "did not finish on a busy machine",
    "busy": "could not be checked",
}
STRIKING = ("fault", "hang")
"""These can spoil the work of every process on the GPU."""
HARMFUL = ("wrong", *STRIKING, DOWN)
"""An error may be the check's own, and would stop a server by itself, so it is no reason to refuse a model."""
PASSING = ("late", "busy")
"""These tell of the moment and not of the card, so a later start tries again."""


@dataclass(frozen=True)
class Attempt:
    part: str
    switches: list[str]
    outcome: str
    detail: str = ""

    def __post_init__(self) -> None:
        if self.outcome not in OUTCOMES or not set(self.switches) <= parts.SWITCHES:
            raise ValueError("it has an unknown outcome or switch")
        if not (isinstance(self.part, str) and isinstance(self.detail, str)):
            raise TypeError("it has a value of the wrong type")

    @property
    def path(self) -> str:
        return " ".join(self.switches) or "the default"


@dataclass(frozen=True)
class Result:
    setting: dict[str, str]
    """The card, the driver, the build and the variables."""
    attempts: list[Attempt] = field(default_factory=list)
    off: dict[str, str] = field(default_factory=dict)
    """Each switch that the server gets, and the failure that it is for."""
    outcomes: dict[str, str] = field(default_factory=dict)
    """Of each part, under those switches."""

    def having(self, *outcomes: str) -> list[str]:
        return [part for part, outcome in self.outcomes.items() if outcome in outcomes]

    @property
    def is_whole(self) -> bool:
        return bool(self.outcomes) and not any(each.outcome in PASSING for each in self.attempts)

    @property
    def is_clean(self) -> bool:
        return not self.off and set(self.outcomes.values()) == {"passed"}

    def text(self) -> str:
        return json.dumps({"format": 1, **asdict(self)}, indent=1)


def parse(found: Mapping[str, Any]) -> Result:
    if found["format"] != 1 or not set(found["outcomes"].values()) <= OUTCOMES.keys():
        raise ValueError("it has another format")
    words = (
        {str(key): str(value) for key, value in found[name].items()}
        for name in ("setting", "off", "outcomes")
    )
    return Result(next(words), [Attempt(**each) for each in found["attempts"]], *words)


def read(path: Path) -> Result | None:
    """A damaged file counts as none, so the card is checked again."""
    try:
        return parse(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return None


def gist(detail: str) -> str:
    """One line of it. torch follows an error with lines of general advice."""
    return str((re.findall(r"(?m)^[\w.]*Error: .*", detail) or detail.splitlines() or [""])[-1][:200])


def findings(result: Result, gpu: int, report: Path) -> Iterator[Finding]:
    share = f"# `{AGAIN}` checks again; please post the report in an issue: {report}"
    for switch, failure in result.off.items():
        message = f"On GPU {gpu}, {failure}. The server uses the one that passed, by {switch}."
        yield Finding("card-kernel-off", "warning", message, share)
    for part in result.having(*HARMFUL):
        message = f"On GPU {gpu}, no kernel for {part} passed: one {OUTCOMES[result.outcomes[part]]}."
        yield Finding("card-kernel-failed", "warning", f"{message} A model that needs it is refused.", share)
    if raised := result.having("error"):
        message = f"On GPU {gpu}, the check of {listing(raised)} raised an error with every kernel."
        yield Finding("card-check-error", "warning", message, share)
    if waiting := result.having(*PASSING):
        details = [each.detail for each in result.attempts if each.outcome in PASSING and each.detail]
        why = f" ({gist(details[-1])})" if details else ""
        what = "the kernels" if len(waiting) == len(result.outcomes) else listing(waiting, most=3)
        message = f"On GPU {gpu}, {what} could not be checked{why}."
        yield Finding("card-not-checked", "warning", f"{message} The next start tries again.")


def section(result: Result) -> str:
    rows = ([each.part, each.path, OUTCOMES[each.outcome]] for each in result.attempts)
    failures = [each for each in result.attempts if each.outcome != "passed" and each.detail]
    return markdown.joined(
        "\n".join(f"- `{switch}` is set, since {markdown.plain(why)}." for switch, why in result.off.items()),
        markdown.table(["layers", "kernels", "result"], rows),
        *(
            markdown.joined(
                markdown.plain(f"{each.part}, with {each.path}:"),
                markdown.verbatim(each.detail),
            )
            for each in failures
        ),
    )


def shareable(result: Result) -> Result:
    """With secrets, names and addresses masked."""
    attempts = [replace(each, detail=redaction.anonymous(each.detail)) for each in result.attempts]
    return replace(result, setting=redaction.data(result.setting, redaction.anonymous), attempts=attempts)


def report(result: Result) -> str:
    result = shareable(result)
    facts = ([name, value] for name, value in result.setting.items() if value)
    has_failed = result.off or result.having(*HARMFUL, "error")
    title = f"# The first start's check {'FAILED' if has_failed else 'passed' if result.is_clean else 'is unfinished'}"
    return markdown.joined(title, markdown.table(["", ""], facts), section(result))
