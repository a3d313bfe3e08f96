"""A model's files, in a folder or on the Hugging Face Hub. huggingface_hub alone deals with the Hub and its cache."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HUB_SECONDS = 3
HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"


class Unavailable(Exception):
    """Says why a model's files cannot be read."""


@dataclass(frozen=True)
class Repository:
    sizes: Mapping[str, int | None]
    """Each file's, by its path."""
    fetch: Callable[[str], Path]
    original: str | None = None
    """The one model that its card says it was made from."""


def folder(path: Path) -> Repository:
    """Weights lie at most one folder down. A broken link, as a download that was cut short leaves, is no file."""
    files = (file for pattern in ("*", "*/*") for file in path.glob(pattern) if os.path.isfile(file))
    return Repository({str(file.relative_to(path)): file.stat().st_size for file in files}, path.joinpath)


@contextmanager
def asking() -> Iterator[None]:
    """The library's errors have no common base, and their text may quote the token."""
    try:
        yield
    except Exception as error:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            hint = "; check the name, and HF_TOKEN if it is gated" if status < 500 else ""
            raise Unavailable(f"the Hub answered {status}{hint}") from None
        raise Unavailable(f"the Hub could not be asked ({type(error).__name__})") from None


def listed(name: str, revision: str | None, token: str | None) -> Repository:
    """Files are fetched by commit, which leaves the cache's branches on the snapshots that have the weights."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils.tqdm import disable_progress_bars

    hub = HfApi(token=token)
    with asking():
        info = hub.model_info(name, revision=revision, files_metadata=True, timeout=HUB_SECONDS)
        sizes = {file.rfilename: file.size for file in info.siblings or ()}
        if None in sizes.values():  # Some mirrors give sizes only here.
            tree = hub.list_repo_tree(name, revision=info.sha, recursive=True)
            sizes = {each.path: each.size for each in tree if hasattr(each, "size")}

    def fetch(file: str) -> Path:
        with asking(), disable_progress_bars():
            return Path(hub.hf_hub_download(name, file, revision=info.sha))

    base = info.card_data and info.card_data.get("base_model")
    base = base[0] if isinstance(base, list) and len(base) == 1 else base
    return Repository(sizes, fetch, base if isinstance(base, str) and re.fullmatch(HUB_NAME, base) else None)


def on_hub(name: str, revision: str | None, token: str | None) -> Repository:
    """As vLLM will find it: on the Hub where that answers, and otherwise in the cache."""
    from huggingface_hub import constants

    failure = Unavailable("we are offline, and it is not in the cache")
    if not constants.HF_HUB_OFFLINE:
        try:
            return listed(name, revision, token)
        except Unavailable as error:
            failure = error
    from huggingface_hub import try_to_load_from_cache

    for file in ("config.json", "params.json"):
        with asking():
            if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
                return folder(Path(cached).parent)
    raise failure
