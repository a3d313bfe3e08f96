"""Writes the folder that vLLM serves in place of GGUF files: their settings, tokenizer and list of tensors."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_gfx import files
from vllm_gfx.gguf import config, fused, names, ollama, tokenizer, vision
from vllm_gfx.gguf.config import Settings
from vllm_gfx.gguf.contents import Contents, File
from vllm_gfx.gguf.header import Damaged, Header, Reader, Tensor, Unknown
from vllm_gfx.gguf.tokenizer import Tokenizer
from vllm_gfx.models.config import Config

F32, MOST_FREQUENCIES = 0, 1024


@dataclass(frozen=True)
class Part:
    """One of a model's files."""

    name: str
    """Its path, or its name in a repository."""
    size: int
    header: Header
    stream: Callable[[int], Iterator[bytes]]
    """Gives it from an offset on."""


def tensors(parts: Sequence[Part]) -> dict[str, Tensor]:
    return {name: each for part in parts for name, each in part.header.tensors.items()}


def standard(parts: Sequence[Part]) -> list[Part]:
    """As llama.cpp's converter writes them by default."""
    parts = [replace(part, header=ollama.translated(part.header)) for part in parts]
    every, architecture = tensors(parts), parts[0].header.architecture
    headers = (
        replace(each.header, tensors=fused.apart(each.header.tensors, every, architecture)) for each in parts
    )
    return [replace(part, header=header) for part, header in zip(parts, headers, strict=True)]


def check_tensors(parts: Sequence[Part]) -> None:
    first, found = parts[0].header, tensors(parts)
    if first.architecture not in names.FAMILIES:
        raise Unknown(f"we have not checked the tensors of its family, {first.architecture[:40]!r}")
    if any(key.startswith("prism.hadamard") for key in first.values):
        raise Unknown("its weights expect inputs that a Hadamard transform has rotated")
    layers, _ = config.layer_count(first)
    for name in found:
        if name != names.FREQUENCIES and not names.original(name, first.architecture, layers):
            raise Unknown(f"we have not checked its tensor {name[:80]!r}")
    if names.EMBEDDING not in found or len(found[names.EMBEDDING].shape) != 2:
        raise Unknown("it has no embedding")


def divisors(parts: Sequence[Part]) -> Sequence[float]:
    for part in parts:
        if tensor := part.header.tensors.get(names.FREQUENCIES):
            if tensor.type != F32 or len(tensor.shape) != 1 or tensor.shape[0] > MOST_FREQUENCIES:
                raise Damaged(f"its {names.FREQUENCIES} is not a short list of numbers")
            return Reader(part.stream(tensor.start)).numbers("f", tensor.shape[0])
    return ()


def own_settings(parts: Sequence[Part]) -> Settings:
    return config.settings(parts[0].header, tensors(parts), divisors(parts))


def language_model(parts: Sequence[Part], settings: Config, words: Tokenizer | None) -> Settings:
    """`settings` are the file's own, or those that the user has named."""
    family, found = names.FAMILIES[parts[0].header.architecture], tensors(parts)
    return {
        **settings,
        **(words.ids() if words else {}),
        "model_type": family.model_type,
        "architectures": [family.model_class],
        "vocab_size": found[names.EMBEDDING].shape[0],
        "tie_word_embeddings": names.HEAD not in found,
    }


def with_tower(text: Settings, tower: vision.Tower, words: Tokenizer) -> Settings:
    ending = "index" if tower.model_type == "gemma3" else "id"
    return {
        **{f"{role}_{ending}": words.number(token) for role, token in tower.tokens.items()},
        **{key: text[key] for key in ("dtype", "tie_word_embeddings", "eos_token_id") if key in text},
        **tower.others,
        "model_type": tower.model_type,
        "architectures": [tower.model_class],
        "text_config": text | tower.text,
        "vision_config": tower.settings,
    }


def write(
    parts: Sequence[Part],
    text: Settings,
    words: Tokenizer | None,
    environ: Mapping[str, str],
    mmproj: Part | None = None,
    origin: tuple[str, str] | None = None,
) -> Path:
    """The folder is in the user's cache, and is written once. `origin` is a repository and its commit."""
    first, whole = parts[0].header, text
    listed = {part.name: File(part.size, part.header.tensors) for part in parts}
    contents = Contents(first.architecture, listed, None, *origin or (None, None))
    makers: dict[str, Callable[[], object]] = {}
    roles: Mapping[str, str] = {}
    if mmproj and words:
        tower = vision.tower(mmproj.header, first.architecture, text)
        seeing = {name: each for name, each in mmproj.header.tensors.items() if names.is_vision(name)}
        listed[mmproj.name] = File(mmproj.size, seeing)
        contents = replace(contents, projector=vision.projector(mmproj.header))
        whole, roles = with_tower(text, tower, words), tower.tokens
        makers["processor_config.json"] = lambda: tower.processor
    if words:
        makers["generation_config.json"] = words.generation_config
        makers["tokenizer_config.json"] = lambda: words.tokenizer_config() | {"extra_special_tokens": roles}
        makers["tokenizer.json"] = words.document
    whole = whole | {"quantization_config": contents.as_config()}
    makers["config.json"] = lambda: whole
    recipe = json.dumps([first.digest, mmproj and mmproj.header.digest, whole]).encode()
    recipe += b"".join(Path(str(each.__file__)).read_bytes() for each in (ollama, tokenizer, vision))
    folder = files.cache(environ) / "gguf" / hashlib.sha256(recipe).hexdigest()[:16]
    for name, make in makers.items():
        if not (folder / name).is_file():
            folder.mkdir(parents=True, exist_ok=True)
            files.replace(folder / name, json.dumps(make()))
    return folder
