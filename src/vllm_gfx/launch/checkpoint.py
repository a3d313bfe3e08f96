"""Reads what a plan needs of a model: its settings, its chat template and the size of its weights."""

import fnmatch
import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

from vllm_gfx.findings import Finding
from vllm_gfx.launch import gguf, repository
from vllm_gfx.launch.gguf import Gguf
from vllm_gfx.launch.repository import HUB_NAME, NOT_WEIGHTS, Finder, Repository, Unavailable
from vllm_gfx.launch.request import Request
from vllm_gfx.models.config import Config, section

MISTRAL_WEIGHTS = "consolidated*.safetensors"
MISTRAL_TOKENIZERS = ("tekken.json", "tokenizer.model.v*")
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
    weights_bytes: int | None = None
    gguf: Gguf | None = None
    template: str | None = None
    """Its chat template: empty where its tokenizer has none, and None where that is not known."""
    has_mistral_tokenizer: bool = False
    is_embedder: bool = False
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


def total(files: Repository, names: list[str]) -> int | None:
    """None if a part is missing, or is only the pointer that Git LFS leaves."""
    sizes = [files.sizes.get(name) or 0 for name in names]
    parts = max((int(n) for name in names for n in re.findall(r"-of-(\d+)\.", name)), default=0)
    return sum(sizes) if sizes and min(sizes) > 200 and len(names) >= parts else None


def weights_bytes(files: Repository, load_format: str) -> int | None:
    """Of the files that vLLM's loader takes. Many repositories hold the weights twice."""
    if load_format in ("auto", "mistral") and (names := matching(files, MISTRAL_WEIGHTS)):
        return total(files, names)
    index = document(files, "model.safetensors.index.json")
    if names := sorted(set(map(str, section(index, "weight_map").values()))):
        stated = section(index, "metadata").get("total_size")
        whole = int(stated) if isinstance(stated, int | float) and 0 < stated < 2**60 else None
        return total(files, names) or whole
    found = (matching(files, pattern) for pattern in ("*.safetensors", "*.bin", "*.pt"))
    return total(files, [name for name in next(filter(None, found), []) if name not in NOT_WEIGHTS])


def template(files: Repository) -> str | None:
    if "chat_template.jinja" in files.sizes:
        return text(files, "chat_template.jinja")
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = document(files, name).get("chat_template")
        if isinstance(found, list):
            named = {str(each.get("name")): each.get("template") for each in found if isinstance(each, dict)}
            found = named.get("tool_use") or named.get("default")
        if isinstance(found, str):
            if len(found) > LONGEST_TEMPLATE:
                raise TooLarge(f"chat template in {name}", LONGEST_TEMPLATE)
            return found
    return "" if matching(files, "tokenizer*") else None


def with_settings(known: Checkpoint, name: str, request: Request, find: Finder) -> Checkpoint:
    """`name` has the settings and the tokenizer, unless the flags say otherwise."""
    revision = request.text("--revision")
    config = settings(find(request.text("--hf-config-path") or name, revision))
    tokenizer = find(request.text("--tokenizer") or name, request.text("--tokenizer-revision") or revision)
    mode = (request.text("--tokenizer-mode") or "auto").lower()
    is_mistrals = bool(matching(tokenizer, MISTRAL_WEIGHTS) and matching(tokenizer, *MISTRAL_TOKENIZERS))
    return replace(
        known,
        config=config,
        template=template(tokenizer),
        has_mistral_tokenizer=mode == "mistral" or (mode == "auto" and is_mistrals),
    )


def of_gguf(request: Request, find: Finder) -> Checkpoint:
    """The settings are those that the flags name, else those beside the weights, else the original model's."""
    where, wanted = gguf.place(request.model)
    name = request.text("--hf-config-path") or request.text("--tokenizer")
    try:
        files = find(where, request.text("--revision"))
    except Unavailable as reason:
        if not (name and re.fullmatch(HUB_NAME, where)):
            return Checkpoint(gguf=gguf.unavailable(where, reason))
        files = None  # The weights may still be in the cache.
    found = gguf.examine(where, wanted, files)
    if files and not name:
        has_tokenizer = matching(files, "tokenizer*") or request.has("--skip-tokenizer-init")
        name = where if "config.json" in files.sizes and has_tokenizer else files.original
        if name != where or (wanted.endswith(".gguf") and not os.path.isdir(where)):
            found = replace(found, original=name)
    known = Checkpoint(found.implied, total(files, gguf.parts(files, wanted)) if files else None, found)
    if not name or gguf.is_named(name):
        return replace(known, gguf=replace(found, has_settings=False))
    try:
        return with_settings(known, name, request, find)
    except Unavailable as reason:
        return replace(known, problem=f"the settings in {name} cannot be read: {reason}")


def gather(request: Request, find: Finder) -> Checkpoint:
    if gguf.is_named(request.model):
        return of_gguf(request, find)
    files = find(request.model, request.text("--revision"))
    size = weights_bytes(files, (request.text("--load-format") or "auto").lower())
    if size is None and any(name.lower().endswith(".gguf") for name in files.sizes):
        return Checkpoint(
            gguf=gguf.not_found(request.model, files, f"Say which GGUF file of {request.model} to serve.")
        )
    known = Checkpoint(weights_bytes=size, is_embedder="modules.json" in files.sizes)
    return with_settings(known, request.model, request, find)


def read(request: Request, find: Finder) -> Checkpoint:
    try:
        return gather(request, lambda name, revision: bounded(find(name, revision)))
    except TooLarge as reason:
        fix = "# download it again, or pass --skip-model-check if that size is right"
        return Checkpoint(error=Finding("model-file-too-large", "error", str(reason), fix))
    except Unavailable as reason:
        return Checkpoint(problem=str(reason))
    except OSError as error:
        return Checkpoint(problem=f"it cannot be read ({error.strerror})")
