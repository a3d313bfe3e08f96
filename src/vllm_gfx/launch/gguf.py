"""Finds a GGUF model's files as vllm-gguf-plugin will, and says what would stop the plugin from loading them."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from vllm_gfx import models
from vllm_gfx.findings import Finding
from vllm_gfx.launch import gguf_config, gguf_folder, gguf_header
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.gguf_header import Header
from vllm_gfx.launch.repository import HUB_NAME, Repository, Unavailable
from vllm_gfx.launch.request import Request
from vllm_gfx.models.config import Config, Model
from vllm_gfx.models.formats import GGUF_TYPES

MIX = r"(\w+-)*(Q[458]_[01]|Q[2-68]_K|IQ[1-4]_(XXS|XS|S|M|NL)|B?F16|F32)(_(S|M|L|XL))?"
"""What may follow the colon."""
PART = r"-\d+-of-(\d+)\.gguf$"
ANOTHER = "# serve another file of it, such as its Q4_K_M or Q8_0"


@dataclass(frozen=True)
class Gguf:
    headers: Mapping[str, Header] = field(default_factory=dict)
    """Each part's, by its name."""
    error: Finding | None = None
    has_settings: bool = True
    original: str | None = None
    """Where the settings and the tokenizer come from, if the plugin has to be told."""
    size: int | None = None
    lacks: str = "its header was not read"
    """Why the file's own settings are not used."""

    @property
    def header(self) -> Header | None:
        return next(iter(self.headers.values()), None)

    @property
    def has_template(self) -> bool:
        return bool(self.header and self.header.values.get("tokenizer.chat_template"))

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
    fix = "# check the name; if it is in another cache, pass --tokenizer with the model that it was made from"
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
    is_misnamed = not is_file or names[0].endswith(".GGUF") or (len(names) > 1 and wanted != names[0])
    if is_misnamed and os.path.isdir(where):
        return not_found(where, files, "Name the file itself, or the first if there are several.")
    if not files.stream:
        return Gguf()
    try:
        headers = {name: gguf_header.parse(files.stream(name, 0), files.sizes[name] or 0) for name in names}
    except Unavailable as reason:
        return Gguf(lacks=str(reason))
    except gguf_header.Damaged as reason:
        return Gguf(
            error=Finding(
                "gguf-damaged", "error", f"{wanted} cannot be read: {reason}.", "# download it again"
            )
        )
    if any(header.types - GGUF_TYPES.keys() for header in headers.values()):
        message = (
            f"{wanted} has tensors of a type that vLLM has no kernels for, such as MXFP4 or a ternary one."
        )
        return Gguf(headers, Finding("gguf-unsupported", "error", message, ANOTHER))
    return Gguf(headers)


def with_own_settings(found: Gguf, files: Repository, environ: Mapping[str, str]) -> Gguf:
    """The file's own settings, tokenizer and template, where we know how to give them to vLLM."""
    try:
        return replace(found, original=str(gguf_folder.write(found.headers, files, environ)))
    except (gguf_config.Unknown, gguf_header.Damaged, Unavailable) as reason:
        return replace(found, lacks=str(reason))
    except OSError as error:
        return replace(found, lacks=f"they cannot be written to the cache ({error.strerror})")


def decisions(found: Gguf, model: Model, request: Request) -> Iterator[Addition | Finding]:
    name_it = (
        "# pass --tokenizer with the model that the file was made from, as a name on the Hub or a folder"
    )
    if found.error:
        yield found.error
    elif (model.config or found.header) and not model.family:
        message = "This family's tensors have not been checked as GGUF, so it might answer wrongly."
        fix = "# serve a safetensors checkpoint of it; --skip-model-check with --tokenizer starts it anyway"
        yield Finding("quantization-unsupported", "error", message, fix)
    elif not found.has_settings:
        message = f"The settings and the tokenizer cannot be taken from the GGUF file, since {found.lacks}."
        yield Finding("gguf-needs-original", "error", message, name_it)
    elif found.header and (differs := gguf_config.difference(found.header, model)):
        message = f"The GGUF file and the config.json are of different models: they differ in {differs}."
        yield Finding("gguf-needs-original", "error", message, name_it)
    if found.original:
        yield Addition(("--tokenizer", found.original), "vLLM takes only the weights from GGUF")
    if request.real("--cpu-offload-gb", 0) or request.integer("--offload-group-size", 0, least=0):
        message = "GGUF weights cannot be offloaded, since vLLM learns their size only as it loads them."
        yield Finding(
            "flag-unsupported", "error", message, "# drop the flag, or serve a safetensors checkpoint"
        )
