"""How the launcher words and orders what it has to say."""

from collections.abc import Iterable
from dataclasses import dataclass

from vllm_gfx.findings import Finding

SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class Setting:
    """An environment variable that the plan sets."""

    name: str
    value: str
    why: str


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity)))


def gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"


def listing(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
