"""What a command has to say about a host, a request, a log or a file."""

from dataclasses import dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    message: str
    fix: str = ""
    """The launcher's is one line for a shell, in which advice that is not a command follows a `#`."""
    cause: str = ""
    """For a log, whose `message` is a quotation. Several causes are numbered, and so are their fixes."""
    line: int | None = None

    def json(self) -> dict[str, Any]:
        of_log = {"cause": self.cause, "line": self.line} if self.cause else {}
        return {"id": self.id, "severity": self.severity, "message": self.message, "fix": self.fix, **of_log}
