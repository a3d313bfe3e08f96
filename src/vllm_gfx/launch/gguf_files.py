"""Finds the files that a GGUF model's name stands for, and the mmproj file that goes with them."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from vllm_gfx.findings import Finding
from vllm_gfx.gguf import header
from vllm_gfx.gguf.folder import Part
from vllm_gfx.launch.repository import HUB_NAME, Repository

MIX = r"(?:UD-)?(?:I?Q|B?F|MXFP)\d\w*"
PART = r"-\d+-of-(\d+)(?=\.gguf$)"
MMPROJ = "mmproj"
NO_MODELS = rf"(?i){MMPROJ}|^mtp-|^(?!.*[._-]{MIX}).*imatrix"


class Refused(Exception):
    def __init__(self, name: str, message: str, fix: str) -> None:
        self.finding = Finding(name, "error", message, f"# {fix}")


def is_named(model: str) -> bool:
    """A file of that kind, or `repository:Q4_K_M`."""
    if not os.path.isfile(model):
        is_mix = re.fullmatch(rf"{HUB_NAME}:[\w.-]+", model) or os.path.isdir(model.rpartition(":")[0])
        return not os.path.isdir(model) and bool(is_mix or model.lower().endswith(".gguf"))
    with open(model, "rb") as file:
        return model.lower().endswith(".gguf") or file.read(4) == header.MAGIC


def place(model: str) -> tuple[str, str]:
    """The folder or the repository, and the file or the mix of types in it."""
    if not (os.path.isfile(model) or model.lower().endswith(".gguf")):
        return model.rpartition(":")[::2]
    folder, on_hub = os.path.dirname(model) or ".", re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)/(.+)", model)
    return (
        (on_hub[1], on_hub[2]) if on_hub and not os.path.isdir(folder) else (folder, os.path.basename(model))
    )


def offered(files: Repository) -> list[str]:
    """The plainest names come first."""
    names = (name for name in files.sizes if name.lower().endswith(".gguf"))
    models = (name for name in names if not re.search(NO_MODELS, PurePath(name).name))
    return sorted(models, key=lambda name: (re.sub(PART, "", name).count("-"), name))


def not_found(where: str, files: Repository, message: str) -> Refused:
    if os.path.isdir(where):
        names = [shlex.quote(os.path.join(where, name)) for name in offered(files)]
    else:
        mixes = (re.findall(rf"(?i)[._-]({MIX})", name) for name in offered(files))
        names = list(dict.fromkeys(f"{where}:{found[-1]}" for found in mixes if found))
    return Refused(
        "gguf-not-found", message, f"serve {' or '.join(names[:8])}" if names else "check the name"
    )


def names_of(where: str, wanted: str, files: Repository) -> list[str]:
    """The one file, or all that the model is split over."""
    mix = re.escape(wanted)
    patterns = rf"(?i)(^|[./-]){mix}({PART})?\.gguf$", rf"(?i)(^|[./_-]){mix}([.-].*)?\.gguf$"
    matches = (name for pattern in patterns for name in offered(files) if re.search(pattern, name))
    first = wanted if wanted in files.sizes else next(matches, None)
    if not first:
        raise not_found(where, files, f"{where} has no file for {wanted}.")
    if not (split := re.search(PART, first)):
        return [first]
    names = sorted(each for each in files.sizes if re.sub(PART, r"/\1", each) == re.sub(PART, r"/\1", first))
    if len(names) < int(split[1]):
        message = f"{where} has only {len(names)} of the {int(split[1])} files that the model is split over."
        raise Refused("gguf-not-found", message, "download the others")
    return names


def read(files: Repository, name: str) -> Part:
    assert files.stream
    size, stream = files.sizes[name] or 0, partial(files.stream, name)
    known_as = name if files.commit else str(files.fetch(name).absolute())
    return Part(known_as, size, header.parse(stream(0), size), stream)


def stem(name: str) -> str:
    """A file's name without its types, so that all of one model's files have the same."""
    return re.sub(rf"(?i){PART}|(^|[._-])({MIX}|{MMPROJ})|\.gguf$|[\W_]", "", PurePath(name).name).lower()


def projectors(files: Repository, model: str) -> list[str]:
    """The mmproj files beside a model or above it. Those named after it come first, and then those in 16 bits."""
    near = (name for name in files.sizes if PurePath(name).parent in (PurePath(model).parent, PurePath()))
    found = (name for name in near if re.fullmatch(rf"(?i).*{MMPROJ}[^/]*\.gguf", name))
    return sorted(found, key=lambda name: (stem(name) != stem(model), "f16" not in name.lower(), name))


def belongs(files: Repository, model: str, mmproj: str, headers: Sequence[header.Header]) -> bool:
    """Two models may have the same sizes. So the names must agree, unless the folder has only the one."""
    titles = {str(each.values.get("general.name", id(each))).lower() for each in headers}
    beside = {stem(name) for name in offered(files) if files.commit or "/" not in name}
    return len(titles) == 1 or stem(mmproj) == stem(model) or beside <= {stem(model)}
