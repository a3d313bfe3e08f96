"""Keeps secrets out of every plan, log, report and result. It needs only the standard library."""

import contextlib
import getpass
import ipaddress
import json
import os
import platform
import pwd
import re
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache
from typing import Any

from vllm_gfx.launch import flags

HIDDEN = "***"
SHORTEST_SOUGHT = 8
"""A variable's value that is shorter would be found inside ordinary words."""

SECRET_NAME = re.compile(
    r"(keys?|key[-_]?id|token|authorization|cookie|signature|(^|[-_])(auth|pass)|[-_]pwd)[-_]?\d*$"
    r"|secret|passw(or)?d|passphrase|credentials?$|watermark",
    re.IGNORECASE,
)
# In running text, "key" and "token" are mostly a dictionary's and a tokenizer's, so they need more.
NAME = (
    r"(?:(?:api|access|account|auth|bearer|client|hf|hub|license|master|private|refresh|security|session"
    r"|subscription)[-_]?(?:keys?|token)|secret(?:[-_]\w{1,12}){0,2}|passw(?:or)?d|passphrase|credentials?)"
)
VALUE = r"""(?:\[[^\]\n]*\]?|b?\\?"(?:[^"\\\n]|\\.)*"?|b?'(?:[^'\\\n]|\\.)*'?|[^\s,;&]+)"""
GIVEN = r"""\\?['"]?[ \t]*[=:][ \t]*"""
PATTERNS = (
    # In an address: the user and the password, which may hold any mark, and the query.
    r"(://)(?:[^/\s\"]+|[^/\s\":@\[]*:(?!\d+/)[^\s\"]{1,200})(?=@)",
    r"((?:^|[\s='\"(]))[\w.-]+:[^\s/@'\"]{1,1000}(?=@[\w.-]+:\d)",
    r"(\w\?|/\?)[\w.%-]+=[^\s\"']+",
    # In a header.
    rf"((?:authorization|cookie){GIVEN})(?:(?=b?\\?['\"\[]){VALUE}|[^\n'\"]+)",
    rf"((?:authorization|cookie|{NAME})['\"], *)(?=b?['\"]){VALUE}",
    r"(\bBearer[ \t]+)[^\s'\"]+",
    # In a flag, a setting or a variable.
    rf"(--[\w.-]{{0,60}}?{NAME}[ \t]+){VALUE}(?:[ \t]+[^-\s]\S*)*",
    rf"((?:{NAME}|(?-i:_(?:TOKEN|KEY|KEY_ID|PASS|PWD|AUTH)(?:_?\d+)?)){GIVEN}){VALUE}",
    rf"(\b(?:token|signature|sig)=|['\"]token\\?['\"]: *){VALUE}",
    # Known by its form. A GPU's UUID is its serial number.
    r"()\b(?:hf_[a-z0-9]{16,}|sk-[\w-]{8,}|gh[pousr]_\w{16,}|github_pat_\w{16,}|(?-i:A[KS]IA[0-9A-Z]{16}))",
    r"(\bGPU-)[0-9a-f]{4,}",
)
ESCAPE_SEQUENCE = r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"

NOBODY = {"", "data", "localhost", "nixbld", "nixos", "root", "tmp", "user", "vllm"}
"""Names of users, home folders and machines that tell nothing, and that are also ordinary words."""
USERS_FOLDER = r"(/home/|/Users/|/per-user/|torchinductor_|pytest-of-)[^/\s'\"]+"
HOST_NAME = r"(://(?:\*\*\*@)?|\bhost(?:name)?(?:=|['\"]: *)['\"]?|connect to host )([a-z][\w.-]*)"
PUBLIC_HOST = r"(.*\.)?(localhost|amd\.com|github\.com|huggingface\.co|pytorch\.org|vllm\.ai)\.?|None"
ADDRESS = (
    r"(?<![\w.])(?:(?:[0-9a-f]{2}:){5}[0-9a-f]{2}(?!:)|[23f][0-9a-f]{3}(?::[0-9a-f]{0,4}){2,7}"
    r"|[1-9]\d{0,2}(?:\.\d{1,3}){3})(?![\w-]|\.\d)"
)


@cache
def is_secret(name: str) -> bool:
    """Whether a flag, a setting, a header or a variable of this name holds a secret."""
    return bool(SECRET_NAME.search(name))


def printable(content: str) -> str:
    """Without what a terminal would obey. Tabs and line feeds stay."""
    return re.sub(CONTROL, " ", re.sub(ESCAPE_SEQUENCE, "", content).replace("\r\n", "\n"))


def secrets(content: str, *known: str | None) -> str:
    """Hides what looks like a secret, the values of our own secret variables, and the `known` ones."""
    ours = (value.strip() for name, value in os.environ.items() if is_secret(name))
    sought = [*filter(None, known), *(value for value in ours if len(value) >= SHORTEST_SOUGHT)]
    for value in sorted(sought, key=len, reverse=True):
        content = content.replace(value, HIDDEN)
    for pattern in PATTERNS:
        content = re.sub(pattern, rf"\1{HIDDEN}", content, flags=re.IGNORECASE)
    return content


def text(content: str, *known: str | None) -> str:
    """Anybody's text, made fit to show. Cut it short only afterwards, or half a secret may remain."""
    return secrets(printable(content), *known)


def data(value: Any, clean: Callable[[str], str] = text, keep: Container[str] = ()) -> Any:
    """A copy of JSON-like data that is fit to show. What stands under a key in `keep` is left alone."""
    if isinstance(value, dict):
        return {
            key: item if key in keep else HIDDEN if is_secret(str(key)) else data(item, clean, keep)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [data(item, clean, keep) for item in value]
    return clean(value) if isinstance(value, str) else value


def word(value: str) -> str:
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        is_suspect = value.startswith("{") and any(map(is_secret, re.findall(r"\w+", value)))
        return HIDDEN if is_suspect else text(value)
    return text(value) if json.dumps(data(parsed)) == json.dumps(parsed) else json.dumps(data(parsed))


def command(words: Sequence[str]) -> Iterator[str]:
    """A command's words, fit to show. vLLM's flags are understood in all their spellings."""
    is_awaited = False  # A key that starts with a dash looks like a flag.
    for flag in flags.scan(words):
        if is_awaited and flag.name not in flags.known():
            yield from (HIDDEN for _ in flag.words)
            continue
        holds_one = any(map(is_secret, (flag.name, *flag.key.split("."))))
        values = [HIDDEN if holds_one else word(value) for value in flag.values]
        if len(flag.words) > len(values):
            yield from (flag.words[0], *values)
        else:
            yield flag.words[0].removesuffix(flag.values[0]) + values[0]
        is_awaited = holds_one and not flag.values


def user_names() -> Iterator[str]:
    yield from (os.environ.get(name, "") for name in ("LOGNAME", "USER", "SUDO_USER"))
    yield os.path.basename(os.path.expanduser("~"))
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        yield getpass.getuser()
        yield pwd.getpwuid(os.getuid()).pw_name


def address(found: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(found[0]).is_loopback:
            return found[0]
    return "ADDRESS"


def anonymous(content: str) -> str:
    """For a report that will be shared: also without the names of users and machines, or their addresses."""
    content = text(content)
    if home := os.path.expanduser("~").rstrip("/"):
        content = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-])", "~", content)
    content = re.sub(USERS_FOLDER, r"\1USER", content)
    content = re.sub(ADDRESS, address, content, flags=re.IGNORECASE)
    machine, _, domain = platform.node().partition(".")
    for names, stand_in in (([domain, machine], "HOST"), (list(user_names()), "USER")):
        for name in (name for name in names if name.lower() not in NOBODY):
            more = r"(?:\.[a-z][\w-]*)*" if stand_in == "HOST" else ""
            content = re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_]){more}", stand_in, content)
    return re.sub(
        HOST_NAME,
        lambda found: found[0] if re.fullmatch(PUBLIC_HOST, found[2]) else f"{found[1]}HOST",
        content,
    )
