"""A model's files, in a folder or on the Hugging Face Hub. huggingface_hub alone talks to the Hub."""

import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from vllm_gfx import files as stored
from vllm_gfx.launch import hub_cache
from vllm_gfx.launch.request import Request
from vllm_gfx.trial import headers

CACHED_SECONDS, HUB_SECONDS = 3, 10
"""How long the Hub has to answer, with and without a snapshot to fall back on."""
HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
SETTINGS = ("config.json", "params.json")
NEEDED = re.compile(r"(\w+_)?config\.json|tokenizer\.json|tekken\.json|chat_template\.\w+|modules\.json")
"""The small files without which a model fails or answers differently, if its repository has them."""
INDEX = "model.safetensors.index.json"
MOST_INDEX_BYTES = 64 << 20
NOT_WEIGHTS = ("training_args.bin", "optimizer.bin", "optimizer.pt", "scheduler.pt", "scaler.pt")


class Unavailable(Exception):
    """Says why a model's files cannot be read."""


@dataclass(frozen=True)
class Repository:
    sizes: Mapping[str, int | None]
    """Each file's, by its path."""
    fetch: Callable[[str], Path]
    original: str | None = None
    """The one model that its card says it was made from."""
    outage: str = ""
    """Why these are the cache's files, and not the Hub's."""
    commit: str | None = None
    header: Callable[[str], bytes] | None = None
    """Gives a safetensors file's header, where the files are on the Hub."""
    stream: Callable[[str, int], Iterator[bytes]] | None = None
    """Gives a file from an offset on, for as long as it is read."""


Finder = Callable[[str, str | None], Repository]
"""Gives the files of a name and a revision."""


def chunks(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(1 << 16):
            yield chunk


def folder(path: Path) -> Repository:
    """Weights lie at most one folder down. A broken link, as a download that was cut short leaves, is no file."""
    files = (file for pattern in ("*", "*/*") for file in path.glob(pattern) if os.path.isfile(file))
    sizes = {str(file.relative_to(path)): file.stat().st_size for file in files}
    return Repository(sizes, path.joinpath, stream=lambda name, start: chunks(path / name, start))


@contextmanager
def asking() -> Iterator[None]:
    """The library's errors have no common base, and their text may quote the token."""
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            hint = "; check the name, and HF_TOKEN if it is gated" if status in (401, 403, 404) else ""
            raise Unavailable(f"the Hub answered {status}{hint}") from None
        raise Unavailable(f"the Hub could not be asked ({type(error).__name__})") from None


def original(card: Any) -> str | None:
    """A fine-tune's card names a base too, whose template and tokens may differ."""
    base = card and card.get("base_model_relation") in (None, "quantized") and card.get("base_model")
    base = base[0] if isinstance(base, list) and len(base) == 1 else base
    return base if isinstance(base, str) and re.fullmatch(HUB_NAME, base) else None


def note_of(name: str) -> Path:
    """Keeps a GGUF repository's original, for a later start without the Hub."""
    return stored.cache(os.environ) / "gguf/originals" / name.replace("/", "--")


def listed(name: str, revision: str | None, token: str | None, seconds: float) -> Repository:
    """Files are fetched by commit, which leaves the cache's branches on the snapshots that have the weights."""
    from huggingface_hub import HfApi, get_session, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
    from huggingface_hub.utils.tqdm import disable_progress_bars

    hub = HfApi(token=token)
    with asking():
        info = hub.model_info(name, revision=revision, files_metadata=True, timeout=seconds)
        sizes = {file.rfilename: file.size for file in info.siblings or ()}
        if None in sizes.values():  # Some mirrors give sizes only here.
            tree = hub.list_repo_tree(name, revision=info.sha, recursive=True)
            sizes = {each.path: each.size for each in tree if hasattr(each, "size")}

    def fetch(file: str) -> Path:
        with asking(), disable_progress_bars():
            return Path(hub.hf_hub_download(name, file, revision=info.sha))

    def stream(file: str, start: int) -> Iterator[bytes]:
        """The library's own readers would take the whole file from a mirror that ignores ranges."""
        with asking():
            if isinstance(whole := try_to_load_from_cache(name, file, revision=info.sha), str):
                yield from chunks(Path(whole), start)
                return
            url = hf_hub_url(name, file, revision=info.sha, endpoint=hub.endpoint)
            sent = build_hf_headers(token=token) | {"range": f"bytes={start}-{start + headers.MOST_BYTES}"}
            with get_session().stream(
                "GET", url, headers=sent, timeout=HUB_SECONDS, follow_redirects=True
            ) as answer:
                if answer.raise_for_status().status_code == 206 or not start:
                    yield from answer.iter_bytes()
                    return
        raise Unavailable("the Hub does not serve a part of a file")

    def header(file: str) -> bytes:
        with asking():
            return headers.take(stream(file, 0))

    if (base := original(info.card_data)) and fnmatch.filter(sizes, "*.gguf"):
        with suppress(OSError):
            note_of(name).parent.mkdir(parents=True, exist_ok=True)
            stored.replace(note_of(name), base, end="")
    return Repository(sizes, fetch, base, commit=info.sha, header=header, stream=stream)


def weight_files(files: Repository, gguf: str = "") -> list[str]:
    """Those that vLLM's loader takes, present or not. `gguf` is a part of their names, such as Q4_K_M."""
    if gguf:
        return [name for name in fnmatch.filter(files.sizes, "*.gguf") if gguf.lower() in name.lower()]
    top = [name for name in files.sizes if "/" not in name and name not in NOT_WEIGHTS]
    mistrals = fnmatch.filter(top, "consolidated*.safetensors")
    if 0 < (files.sizes.get(INDEX) or 0) <= MOST_INDEX_BYTES and not mistrals:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            return sorted(set(json.loads(files.fetch(INDEX).read_bytes())["weight_map"].values()))
    found = (fnmatch.filter(top, pattern) for pattern in ("*.safetensors", "*.bin", "*.pt"))
    return mistrals or next(filter(None, found), [])


def is_whole(snapshot: Repository, gguf: str = "") -> bool:
    """Whether it has every part of the weights, and the small files that go with them."""
    names = weight_files(snapshot, gguf)
    parts = max((int(n) for name in names for n in re.findall(r"-of-(\d+)\.", name)), default=1)
    small = [] if gguf else filter(NEEDED.fullmatch, hub_cache.listed_files(snapshot.fetch("")))
    return len(names) >= parts and all(name in snapshot.sizes for name in (*names, *small))


def cached(name: str, revision: str | None, request: Request) -> Repository | None:
    """The newest snapshot that is whole. Failing that, one with the settings, which is all that a tokenizer needs."""
    gguf = request.model[len(name) + 1 :] if request.model.startswith((f"{name}:", f"{name}/")) else ""

    def completeness(files: Repository) -> tuple[bool, ...]:
        has_settings = any(file in files.sizes for file in SETTINGS)
        return is_whole(files, gguf), has_settings, bool(fnmatch.filter(files.sizes, "tokenizer*"))

    roots = hub_cache.roots(request.text("--download-dir"))
    found = [folder(path) for root in roots for path in hub_cache.snapshots(root, name, revision)]
    best = max(found, key=completeness, default=None)
    if best is None or not any(completeness(best)[:2]):
        return None
    with suppress(OSError, ValueError):
        return replace(best, original=note_of(name).read_text())
    return best


def on_hub(name: str, revision: str | None, request: Request) -> Repository:
    """On the Hub where that answers, and otherwise in the cache."""
    from huggingface_hub import constants

    snapshot = cached(name, revision, request)
    try:
        if constants.HF_HUB_OFFLINE:
            raise Unavailable("we are offline" if snapshot else "we are offline, and it is not in the cache")
        seconds = CACHED_SECONDS if snapshot else HUB_SECONDS
        files = listed(name, revision, request.text("--hf-token"), seconds)
        if snapshot and 0 < (files.sizes.get(SETTINGS[0]) or 0) <= MOST_INDEX_BYTES:
            files.fetch(SETTINGS[0])  # The Hub limits downloads apart from listings.
        return files
    except Unavailable as reason:
        if snapshot is None:
            raise
        return replace(snapshot, outage=str(reason), commit=snapshot.fetch("").name)


def finder(request: Request, environ: Mapping[str, str]) -> Finder:
    """It remembers what it found, so that all of a plan is about the same files."""

    @cache
    def find(name: str, revision: str | None) -> Repository:
        if os.path.isdir(name):
            return folder(Path(name))
        if os.path.exists(name):
            raise Unavailable("it is a file, and vLLM needs the folder that holds it")
        if page := re.match(rf"(?:https?://)?(?:huggingface|hf)\.co/({HUB_NAME})", name):
            raise Unavailable(f"it is a web address, and vLLM needs only the name {page[1]}")
        uses_modelscope = environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")
        if uses_modelscope or not re.fullmatch(HUB_NAME, name):
            raise Unavailable("it is neither a folder nor a name on the Hugging Face Hub")
        return on_hub(name, revision, request)

    return find
