"""Finds a model's files, and reads its config.json."""

import fnmatch
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_gfx.findings import Finding
from vllm_gfx.launch import gguf, repository
from vllm_gfx.launch.gguf import Gguf
from vllm_gfx.launch.repository import HUB_NAME, Finder, Repository, Unavailable
from vllm_gfx.launch.request import Request
from vllm_gfx.models.config import Config

TOKENIZER = "tokenizer_config.json"
MIB = 2**20
LONGEST_TEMPLATE = MIB
MOST_BYTES = {
    "*config.json": 16 * MIB,
    "params.json": 16 * MIB,
    "chat_template.*": LONGEST_TEMPLATE,
    "*.index.json": repository.MOST_INDEX_BYTES,
    "tokenizer.*": 256 * MIB,
    "tekken.json": 256 * MIB,
}
"""The files that we or vLLM read whole."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config = field(default_factory=dict)
    source: str = ""
    """What a trial builds: the model itself, or the one that a GGUF file was made from."""
    gguf: Gguf | None = None
    problem: str = ""
    """Why nothing could be read."""
    error: Finding | None = None


class TooLarge(Exception):
    def __init__(self, what: str, most: int) -> None:
        super().__init__(f"The model's {what} is larger than the {most // MIB} MiB that it may be.")


def matching(files: Repository, *patterns: str) -> list[str]:
    return [name for pattern in patterns for name in fnmatch.filter(files.sizes, pattern) if "/" not in name]


def bounded(files: Repository) -> Repository:
    for pattern, most in MOST_BYTES.items():
        for name in matching(files, pattern):
            if (files.sizes[name] or 0) > most:
                raise TooLarge(name, most)
    return files


def text(files: Repository, name: str) -> str:
    try:
        return files.fetch(name).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Unavailable(f"its {name} cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise Unavailable(f"its {name} is not UTF-8") from None


def document(files: Repository, name: str) -> dict[str, Any]:
    """Empty where there is no such file."""
    try:
        content = json.loads(text(files, name)) if name in files.sizes else {}
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise Unavailable(f"its {name} is not a JSON object")
    return content


def settings(files: Repository) -> Config:
    """As vLLM does, it looks for an older ModelOpt's file only where config.json states no quantisation."""
    if "config.json" not in files.sizes:
        if "params.json" not in files.sizes:
            raise Unavailable("it has no config.json")
        return document(files, "params.json")
    config = document(files, "config.json")
    if config.get("quantization_config") is None and (older := document(files, "hf_quant_config.json")):
        config["quantization_config"] = older
    return config


def with_settings(known: Checkpoint, name: str, request: Request, find: Finder) -> Checkpoint:
    """`name` has the settings and the tokenizer, unless the flags say otherwise."""
    revision = request.text("--revision")
    find(name, revision)
    config = settings(find(request.text("--hf-config-path") or name, revision))
    tokenizer = find(request.text("--tokenizer") or name, request.text("--tokenizer-revision") or revision)
    is_long = (tokenizer.sizes.get(TOKENIZER) or 0) > LONGEST_TEMPLATE
    if is_long and len(str(document(tokenizer, TOKENIZER).get("chat_template"))) > LONGEST_TEMPLATE:
        raise TooLarge(f"chat template in {TOKENIZER}", LONGEST_TEMPLATE)
    return replace(known, config=config, source=name)


def of_gguf(request: Request, find: Finder, environ: Mapping[str, str]) -> Checkpoint:
    """The settings are those that the flags name, else the file's own, else those beside it or its original's."""
    where, wanted = gguf.place(request.model)
    name = request.text("--hf-config-path") or request.text("--tokenizer")
    try:
        files = find(where, request.text("--revision"))
    except Unavailable as reason:
        if not (name and re.fullmatch(HUB_NAME, where)):
            return Checkpoint(gguf=gguf.unavailable(where, reason))
        files = None  # The weights may still be in the cache.
    found = gguf.examine(where, wanted, files)
    if files and not name and found.header and not found.error:
        found = gguf.with_own_settings(found, files, environ)
        name = found.original
    if files and not name:
        has_tokenizer = matching(files, "tokenizer*") or request.has("--skip-tokenizer-init")
        # The card may name a fine-tune's base. That shows only in a header that can be read.
        trusts_card = not files.stream or (found.header and not found.has_template)
        name = (
            where
            if "config.json" in files.sizes and has_tokenizer
            else files.original
            if trusts_card
            else None
        )
        if name != where or (wanted.endswith(".gguf") and not os.path.isdir(where)):
            found = replace(found, original=name)
    found = replace(
        found, size=sum(files.sizes[each] or 0 for each in gguf.parts(files, wanted)) if files else None
    )
    known = Checkpoint(found.implied, gguf=found)
    if not name or gguf.is_named(name):
        return replace(known, gguf=replace(found, has_settings=False))
    try:
        return with_settings(known, name, request, find)
    except Unavailable as reason:
        return replace(known, problem=f"the settings in {name} cannot be read: {reason}")


def gather(request: Request, find: Finder, environ: Mapping[str, str]) -> Checkpoint:
    if gguf.is_named(request.model):
        return of_gguf(request, find, environ)
    files = find(request.model, request.text("--revision"))
    if not repository.weight_files(files) and any(name.lower().endswith(".gguf") for name in files.sizes):
        return Checkpoint(
            gguf=gguf.not_found(request.model, files, f"Say which GGUF file of {request.model} to serve.")
        )
    return with_settings(Checkpoint(), request.model, request, find)


def read(request: Request, find: Finder, environ: Mapping[str, str]) -> Checkpoint:
    try:
        return gather(request, lambda name, revision: bounded(find(name, revision)), environ)
    except TooLarge as reason:
        fix = "# download it again, or pass --skip-model-check if that size is right"
        return Checkpoint(error=Finding("model-file-too-large", "error", str(reason), fix))
    except Unavailable as reason:
        return Checkpoint(problem=str(reason))
    except OSError as error:
        return Checkpoint(problem=f"it cannot be read ({error.strerror})")
