"""A folder with a Hub repository's small files and its tensors' headers, which is all that a trial reads."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vllm_gfx.launch.repository import Repository, Unavailable

DOWNLOADS = 16
NAME = r"\w[\w.+-]*"
SMALL = re.compile(rf"{NAME}\.(json|jinja|txt)|{NAME}/(config\.json|{NAME}\.jinja)")
LARGER = re.compile(
    rf"(tokenizer|tekken|vocab|merges)[\w.-]*|{NAME}(config\.json|\.index\.json|\.tiktoken|\.model)"
)
CODE, WEIGHTS = re.compile(rf"({NAME}/)?{NAME}\.py"), re.compile(rf"{NAME}\.safetensors")
SMALL_BYTES, LARGER_BYTES = 2**20, 2**28


def wanted(files: Repository, with_code: bool) -> list[str]:
    return [
        name
        for name, size in files.sizes.items()
        if WEIGHTS.fullmatch(name)
        or (LARGER.fullmatch(name) and (size or 0) <= LARGER_BYTES)
        or ((SMALL.fullmatch(name) or (with_code and CODE.fullmatch(name))) and (size or 0) <= SMALL_BYTES)
    ]


def write(files: Repository, folder: Path, with_code: bool, with_headers: bool) -> list[str]:
    """Returns a sentence for each file that could not be had. The headers are written only if all of them came."""
    starts: dict[str, bytes] = {}

    def place(name: str) -> str:
        try:
            if not WEIGHTS.fullmatch(name):
                (folder / name).parent.mkdir(exist_ok=True)
                is_small = (files.sizes[name] or 0) <= SMALL_BYTES
                # vLLM refuses a link among the settings of a sentence-transformers model.
                (shutil.copyfile if is_small else os.symlink)(files.fetch(name), folder / name)
            elif with_headers and files.header:
                starts[name] = b""
                starts[name] = files.header(name)
        except Unavailable as reason:
            return f"{name}, since {reason}"
        return ""

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(DOWNLOADS) as threads:
        failures = list(filter(None, threads.map(place, wanted(files, with_code))))
    for name, start in starts.items() if all(starts.values()) else ():
        (folder / name).write_bytes(start)
    return failures
