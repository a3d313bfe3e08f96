"""Starts a model from the cache when the Hub does not answer.

vLLM would stop at an HTTP error such as 429, and offline it would take a snapshot whose download was interrupted.
So it gets the path of the newest whole snapshot in place of the model's name.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from vllm_gfx.findings import Finding
from vllm_gfx.launch import flags, repository, request
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.repository import Finder, Repository, Unavailable
from vllm_gfx.launch.request import Request

DRAFT = "--speculative-config"
WHY = "it comes from the cache"


def fallback(name: object, revision: str | None, asked: Request, find: Finder) -> Repository | None:
    """The snapshot that has to stand in for a repository. The Hub is asked only if there is one."""
    if not isinstance(name, str) or os.path.exists(name) or not re.fullmatch(repository.HUB_NAME, name):
        return None
    with contextlib.suppress(Unavailable, OSError):
        if repository.cached(name, revision, asked) and (found := find(name, revision)).outage:
            return found
    return None


def with_model(words: tuple[str, ...], path: str) -> tuple[str, ...]:
    """A first word also overrides the model of a --config file."""
    typed = list(flags.scan(words))
    first = next((flag for flag in typed if not flag.name), None)
    return (path, *(word for f in typed if f is not first and f.name != "--model" for word in f.words))


def companions(asked: Request, find: Finder) -> Iterator[Addition]:
    """The other repositories that a start reads."""
    revision = asked.text("--revision")
    for flag, at in (("--tokenizer", asked.text("--tokenizer-revision")), ("--hf-config-path", None)):
        if found := fallback(asked.text(flag), at or revision, asked, find):
            yield Addition((flag, str(found.fetch(""))), WHY)
    draft, typed = asked.mapping(DRAFT), asked.last(DRAFT)
    found = fallback(draft.get("model"), draft.get("revision"), asked, find)
    if typed and found and repository.is_whole(found):
        path, spelling = str(found.fetch("")), flags.split(typed.words[0])[0]
        whole = (DRAFT, json.dumps(draft | {"model": path}))
        yield Addition((f"{spelling}.model", path) if typed.key else whole, WHY)


def from_snapshot(name: str, found: Repository) -> Finding:
    message = f"{name} comes from the cache, at commit {found.fetch('').name[:12]}, since {found.outage}."
    return Finding("model-from-cache", "info", message)


def from_cache(made: Plan, find: Finder) -> Plan:
    asked = request.parse(made.argv[2:], {})  # With the flags that the plan has added.
    added = list(companions(asked, find))
    found = fallback(asked.model, asked.text("--revision"), asked, find)
    if found and repository.is_whole(found):
        path = found.fetch("")
        made = replace(made, request=replace(made.request, words=with_model(made.request.words, str(path))))
        if not asked.has("--served-model-name"):
            added.append(Addition(("--served-model-name", asked.model), "clients ask for it by this name"))
        made = made.noting(from_snapshot(asked.model, found))
    kept = (each for each in made.additions if each.words[0] not in [new.words[0] for new in added])
    return replace(made, additions=(*kept, *added))
