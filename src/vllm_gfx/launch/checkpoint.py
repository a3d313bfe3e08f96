"""Finds a model's files, and reads its config.json."""

import fnmatch
import json
from dataclasses import dataclass, field
from typing import Any

from vllm_gfx.findings import Finding
from vllm_gfx.launch import gguf_files, repository
from vllm_gfx.launch.repository import Finder, Repository, Unavailable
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
    """What a trial builds: the model itself, or the folder that stands for a GGUF file."""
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
    except json.JSONDecodeError as error:
        raise Unavailable(f"its {name} is not valid JSON at line {error.lineno}") from None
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


def with_settings(name: str, request: Request, find: Finder) -> Checkpoint:
    """`name` has the settings and the tokenizer, unless the flags say otherwise."""
    revision = request.text("--revision")
    find(name, revision)
    config = settings(find(request.text("--hf-config-path") or name, revision))
    tokenizer = find(request.text("--tokenizer") or name, request.text("--tokenizer-revision") or revision)
    is_long = (tokenizer.sizes.get(TOKENIZER) or 0) > LONGEST_TEMPLATE
    if is_long and len(str(document(tokenizer, TOKENIZER).get("chat_template"))) > LONGEST_TEMPLATE:
        raise TooLarge(f"chat template in {TOKENIZER}", LONGEST_TEMPLATE)
    return Checkpoint(config, name)


def gather(request: Request, find: Finder) -> Checkpoint:
    name = request.folder or request.model
    files = find(name, request.text("--revision"))
    if not repository.weight_files(files) and gguf_files.offered(files):
        return Checkpoint(
            error=gguf_files.not_found(name, files, f"Say which GGUF file of {name} to serve.").finding
        )
    return with_settings(name, request, find)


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
