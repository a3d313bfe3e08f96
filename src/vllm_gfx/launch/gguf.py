"""Finds a GGUF model's files as vllm-gguf-plugin will, and says what would stop the plugin from loading them."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx import models
from vllm_gfx.findings import Finding
from vllm_gfx.launch import gguf_header
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.gguf_header import Header
from vllm_gfx.launch.repository import HUB_NAME, Repository, Unavailable
from vllm_gfx.launch.request import Request
from vllm_gfx.models.config import Config, Model, count
from vllm_gfx.models.formats import GGUF_TYPES

MIX = r"(\w+-)*(Q[458]_[01]|Q[2-68]_K|IQ[1-4]_(XXS|XS|S|M|NL)|B?F16|F32)(_(S|M|L|XL))?"
"""What may follow the colon."""
PART = r"-\d+-of-(\d+)\.gguf$"
ANOTHER = "# serve another file of it, such as its Q4_K_M or Q8_0"


@dataclass(frozen=True)
class Gguf:
    header: Header | None = None
    """It is read only from a file on this machine."""
    error: Finding | None = None
    has_settings: bool = True
    original: str | None = None
    """Where the settings and the tokenizer come from, if the plugin has to be told."""
    size: int | None = None

    @property
    def implied(self) -> Config:
        """The settings that are known where there is no config.json."""
        name = self.header and self.header.architecture
        found = [each for each in models.table().values() if name and each.gguf == name]
        return {"model_type": found[0].model_types[0]} if found else {}


def is_named(model: str) -> bool:
    """A file of that kind, or `repository:Q4_K_M`."""
    if not os.path.isfile(model):
        is_mix = re.fullmatch(rf"{HUB_NAME}:[\w.-]+", model) or os.path.isdir(model.rpartition(":")[0])
        return not os.path.isdir(model) and bool(is_mix or model.lower().endswith(".gguf"))
    with open(model, "rb") as file:
        return model.lower().endswith(".gguf") or file.read(4) == gguf_header.MAGIC


def place(model: str) -> tuple[str, str]:
    """The folder or the repository, and the file or the mix of types in it."""
    if os.path.isfile(model) or model.lower().endswith(".gguf"):
        return os.path.dirname(model) or ".", os.path.basename(model)
    return model.rpartition(":")[::2]


def offered(files: Repository) -> list[str]:
    """In the order in which the plugin prefers them."""
    names = (name for name in files.sizes if name.endswith(".gguf") and "mmproj" not in name)
    return sorted(names, key=lambda name: (name.count("-"), name))


def parts(files: Repository, wanted: str) -> list[str]:
    """The one file, or all that the model is split over."""
    patterns = [f"*[.-]{mix}{end}.gguf" for mix in (wanted, wanted.lower()) for end in ("", "-*")]
    found = [name for name in offered(files) if any(fnmatch.fnmatchcase(name, each) for each in patterns)]
    first = [wanted] if wanted in files.sizes else found[:1]
    stems = {re.sub(PART, "-", name) for name in first}
    return sorted(name for name in files.sizes if re.sub(PART, "-", name) in stems)


def not_found(where: str, files: Repository, message: str) -> Gguf:
    mixes = dict.fromkeys(
        found[0] for name in offered(files) if (found := re.search(r"(UD-)?(I?Q|B?F)\d\w*(?=[-.])", name))
    )
    if os.path.isdir(where):
        names = [shlex.quote(os.path.join(where, name)) for name in offered(files)]
    else:
        names = [f"{where}:{mix}" for mix in mixes if re.fullmatch(MIX, mix)]
    fix = f"# serve {' or '.join(names[:8])}" if names else "# check the name"
    return Gguf(error=Finding("gguf-not-found", "error", message, fix))


def unavailable(where: str, reason: Unavailable) -> Gguf:
    fix = (
        "# check the name; to serve it from the cache, pass --tokenizer with the model that it was made from"
    )
    return Gguf(error=Finding("gguf-not-found", "error", f"{where} cannot be read: {reason}.", fix))


def examine(where: str, wanted: str, files: Repository | None) -> Gguf:
    """`files` is None where the Hub cannot be asked."""
    is_file = wanted.endswith(".gguf") or os.path.isfile(os.path.join(where, wanted))
    if not is_file and not re.fullmatch(MIX, wanted):
        fix = f"# write {wanted.upper()}" if re.fullmatch(MIX, wanted.upper()) else ANOTHER
        return Gguf(
            error=Finding("gguf-unsupported", "error", f"vLLM loads no GGUF of the kind {wanted!r}.", fix)
        )
    if files is None:
        return Gguf()
    if not (names := parts(files, wanted)):
        return not_found(where, files, f"{where} has no file for {wanted}.")
    if len(names) < (needed := int(split[1]) if (split := re.search(PART, names[0])) else 1):
        message = f"{where} has only {len(names)} of the {needed} files that the model is split over."
        return Gguf(error=Finding("gguf-not-found", "error", message, "# download the others"))
    if not os.path.isdir(where):
        return Gguf()
    if not is_file or names[0].endswith(".GGUF") or (len(names) > 1 and wanted != names[0]):
        return not_found(where, files, "Name the file itself, or the first if there are several.")
    try:
        headers = [gguf_header.read(Path(where, name)) for name in names]
    except gguf_header.Damaged as reason:
        return Gguf(
            error=Finding(
                "gguf-damaged", "error", f"{wanted} cannot be read: {reason}.", "# download it again"
            )
        )
    if any(header.types - GGUF_TYPES for header in headers):
        message = (
            f"{wanted} has tensors of a type that vLLM has no kernels for, such as MXFP4 or a ternary one."
        )
        return Gguf(headers[0], Finding("gguf-unsupported", "error", message, ANOTHER))
    return Gguf(headers[0])


def differs(header: Header, model: Model) -> bool:
    """Whether the settings are another model's."""
    sizes = {"block_count": model.layers, "embedding_length": count(model.text, "hidden_size")}
    stated = ((header.values.get(f"{header.architecture}.{key}"), size) for key, size in sizes.items())
    is_other_family = model.family and model.family.gguf not in (None, header.architecture)
    return bool(is_other_family) or any(ours and theirs and ours != theirs for ours, theirs in stated)


def decisions(found: Gguf, model: Model, request: Request) -> Iterator[Addition | Finding]:
    name_it = (
        "# pass --tokenizer with the model that the file was made from, as a name on the Hub or a folder"
    )
    if found.error:
        yield found.error
    elif not found.has_settings:
        message = (
            "vLLM takes only the weights from GGUF, and needs the original model's config.json and tokenizer."
        )
        yield Finding("gguf-needs-original", "error", message, name_it)
    elif found.header and differs(found.header, model):
        message = (
            "The config.json is of another model than the GGUF file: their architectures or sizes differ."
        )
        yield Finding("gguf-needs-original", "error", message, name_it)
    elif model.config and not model.family:
        message = "This family has not been checked as GGUF, and may fail to load or answer wrongly."
        yield Finding(
            "quantization-unsupported", "warning", message, "# prefer a safetensors checkpoint of it"
        )
    if found.original:
        yield Addition(("--tokenizer", found.original), "vLLM takes only the weights from GGUF")
    if request.real("--cpu-offload-gb", 0) or request.integer("--offload-group-size", 0, least=0):
        message = "GGUF weights cannot be offloaded, since vLLM learns their size only as it loads them."
        yield Finding(
            "flag-unsupported", "error", message, "# drop the flag, or serve a safetensors checkpoint"
        )
