"""The kernel's small text files. One that is missing or damaged reads as empty."""

import os
import re
from pathlib import Path


def text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path) -> int | None:
    return int(found) if re.fullmatch(r"[0-9]{1,20}", found := text(path)) else None


def pairs(content: str) -> dict[str, int]:
    """Lines of a key and a decimal number, as in KFD's `properties` and /proc/meminfo."""
    lines = re.findall(r"^(\w+):?[ \t]+([0-9]{1,20})", content, re.MULTILINE)
    return {key: int(value) for key, value in lines}


def numbered(folder: Path) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []
