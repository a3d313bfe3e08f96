"""What is measured: a command that serves, or a flake's app."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from vllm_gfx import redaction, supervisor
from vllm_gfx.bench.results import Build
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.smoke.server import LAUNCHER, free_port

NIX_RUN = ("nix", "--extra-experimental-features", "nix-command flakes", "run")
FLAKE = re.compile(r"(github|gitlab|sourcehut|path|git\+\w+|https?):")


def argv(typed: str | None) -> list[str]:
    """The command to which vLLM's flags are added. With nothing typed, it is our own launcher."""
    if typed is None:
        return list(LAUNCHER)
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise Invalid(f"cannot split {redaction.text(typed)!r} into words: {error}") from None
    if not words:
        raise Invalid("a build is a flake reference or a command, and this one is empty")
    first, *flags = words
    if "#" in first or FLAKE.match(first) or Path(first, "flake.nix").is_file():
        if "#" not in first:
            raise Invalid(f"name the flake's app, as in {redaction.text(first)}#serve-gfx906")
        words = [*NIX_RUN, first, "--", *(flag for flag in flags if flag != "--")]
    elif re.match(r"\w+=", first):
        words = ["env", *words]
    else:
        words[0] = os.path.expanduser(first)
    if not shutil.which(words[0]):
        raise Invalid(f"{redaction.text(typed)}: the command {words[0]} was not found")
    return words


def manifest(command: list[str], limit: float) -> dict[str, Any] | None:
    """Asks the launcher, which also has Nix build it. A plain `vllm serve` refuses the question."""
    question = ["--dry-run", "--json", "--skip-model-check", "--port", str(free_port())]
    answer = supervisor.run([*command, *question], os.environ, limit, shows_errors=True)
    if answer.status is None:
        raise Invalid(f"the build was not ready in {limit:g} s; see --build-timeout")
    try:
        found = json.loads(answer.output)["build"]
        return redaction.data(found) if isinstance(found["versions"], dict) else None
    except (ValueError, LookupError, TypeError):
        return None


def describe(typed: str | None, limit: float) -> Build:
    return Build(redaction.text(typed.strip()) if typed else "vllm-gfx serve", manifest(argv(typed), limit))
