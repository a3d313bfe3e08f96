"""vLLM takes only the weights from GGUF. This writes the rest of the file as a folder that it can read."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vllm_gfx import files
from vllm_gfx.launch import gguf_config, gguf_tokenizer
from vllm_gfx.launch.gguf_config import FREQUENCIES, Unknown
from vllm_gfx.launch.gguf_header import Damaged, Header, Reader
from vllm_gfx.launch.repository import Repository

F32, MOST_FREQUENCIES = 0, 1024


def divisors(headers: Mapping[str, Header], source: Repository) -> Sequence[float]:
    for name, header in headers.items():
        if (tensor := header.tensors.get(FREQUENCIES)) and source.stream:
            if tensor.type != F32 or len(tensor.shape) != 1 or tensor.shape[0] > MOST_FREQUENCIES:
                raise Damaged(f"its {FREQUENCIES} is not a short list of numbers")
            return Reader(source.stream(name, tensor.start)).numbers("f", tensor.shape[0])
    return ()


def write(headers: Mapping[str, Header], source: Repository, environ: Mapping[str, str]) -> Path:
    """`headers` has each part's, by its name. The folder is in the user's cache, and is written once."""
    first = next(iter(headers.values()))
    tokenizer = gguf_tokenizer.Tokenizer(first)
    tensors = {name: each for header in headers.values() for name, each in header.tensors.items()}
    if len(shape := tensors["token_embd.weight"].shape if "token_embd.weight" in tensors else ()) != 2:
        raise Unknown("it has no embedding")
    config = gguf_config.config(first, tensors, divisors(headers, source))
    config |= {"vocab_size": shape[1], **tokenizer.ids()}
    recipe = json.dumps([first.digest, config]).encode() + Path(gguf_tokenizer.__file__).read_bytes()
    folder = files.cache(environ) / "gguf" / hashlib.sha256(recipe).hexdigest()[:16]
    makers: dict[str, Callable[[], object]] = {
        "config.json": lambda: config,
        "generation_config.json": tokenizer.generation_config,
        "tokenizer_config.json": tokenizer.tokenizer_config,
        "tokenizer.json": tokenizer.document,
    }
    for name, make in makers.items():
        if not (folder / name).is_file():
            folder.mkdir(parents=True, exist_ok=True)
            files.replace(folder / name, json.dumps(make()))
    return folder
