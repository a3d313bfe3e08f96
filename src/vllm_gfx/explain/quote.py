"""Makes a line of a log fit to show: short, printable and without secrets."""

from collections.abc import Iterable

from vllm_gfx import redaction

QUOTE_CHARACTERS = 500


def quote(line: str, keep: Iterable[str] = ()) -> str:
    """A long line is cut down to the part around the first of the words to `keep`."""
    text = "".join(each if each.isprintable() else " " for each in redaction.text(line)).strip()
    at = min((text.find(word) for word in keep if word in text), default=0)
    start = max(0, min(at - QUOTE_CHARACTERS // 2, len(text) - QUOTE_CHARACTERS))
    end = start + QUOTE_CHARACTERS
    return f"{'...' if start else ''}{text[start:end]}{'...' if end < len(text) else ''}"
