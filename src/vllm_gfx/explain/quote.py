"""Makes a line of a log fit to show: short, printable and without secrets."""

import re
from collections.abc import Iterable

QUOTE_CHARACTERS = 500
NAME = r"(?:api[-_]?keys?|(?:hf|hub|access|auth)[-_]?token|secret(?:[-_]\w{1,12}){0,2}|passw(?:or)?d)"
VALUE = r"""\[[^\]]*\]?|"[^"]*"?|'[^']*'?|[^\s,;&]+"""
SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\bBearer\s+|Authorization\W{1,6}Basic\s+)[^\s'\"]+",
        rf"(--{NAME}['\"]?,?\s+)(?:{VALUE})(?:\s+[^-\s]\S*)*",
        rf"((?:{NAME}|(?-i:_TOKEN|_KEY))\\?['\"]?\s*[=:]\s*)(?:{VALUE})",
        rf"(\b(?:token|signature|sig|credential)=|['\"]token['\"]:\s*)(?:{VALUE})",
        r"(://)[^/\s]+(?=@)",
        r"()\b(?:hf_[a-z0-9]{16,}|sk-[\w-]{8,}|gh[pousr]_\w{16,})",
    )
]


def mask(text: str) -> str:
    for secret in SECRETS:
        text = secret.sub(r"\1***", text)
    return text


def quote(line: str, keep: Iterable[str] = ()) -> str:
    """A long line is cut down to the part around the first of the words to `keep`."""
    text = mask("".join(each if each.isprintable() else " " for each in line)).strip()
    at = min((text.find(word) for word in keep if word in text), default=0)
    start = max(0, min(at - QUOTE_CHARACTERS // 2, len(text) - QUOTE_CHARACTERS))
    end = start + QUOTE_CHARACTERS
    return f"{'...' if start else ''}{text[start:end]}{'...' if end < len(text) else ''}"
