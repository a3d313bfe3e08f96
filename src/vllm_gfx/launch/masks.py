"""The *_VISIBLE_DEVICES variables, read as ROCr and then HIP read them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_gfx import redaction
from vllm_gfx.launch.findings import Finding, listing
from vllm_gfx.launch.host import Gpu

ROCR, HIP, CUDA = NAMES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
C_SPACE = " \t\n\v\f\r"
C_INTEGER = re.compile(r"([+-]?)(?:0X([0-9A-F]{1,8})|(0[0-7]{0,10})|([1-9][0-9]{0,9}))")


@dataclass(frozen=True)
class Visibility:
    gpus: tuple[Gpu, ...]
    masks: tuple[str, ...]
    """The variables that had an effect."""
    findings: tuple[Finding, ...]


def rocr_entry(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """Any case and padding; a number as strtol reads it, or the start of exactly one UUID."""
    entry = entry.strip(C_SPACE).upper()
    if number := C_INTEGER.fullmatch(entry):
        sign, hexadecimal, octal, decimal = number.groups()
        index = int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)
        return gpus[index] if 0 <= index < len(gpus) else None
    matches = [gpu for gpu in gpus if gpu.uuid and gpu.uuid.upper().startswith(entry)]
    return matches[0] if len(matches) == 1 and len(entry) > len("GPU-") else None


def hip_entry(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    """A plain decimal number, or the start of a UUID in lower case, where the first match wins."""
    if entry.startswith("GPU-"):
        return next((gpu for gpu in gpus if (gpu.uuid or "GPU-XX").startswith(entry)), None)
    return {str(place): gpu for place, gpu in enumerate(gpus)}.get(entry)


def apply(name: str, value: str, gpus: Sequence[Gpu]) -> tuple[list[Gpu], str | None]:
    """The GPUs that a mask leaves, and the entry that ended it. ROCr ends at a repeat; HIP skips it."""
    kept: list[Gpu] = []
    for entry in value.removesuffix(",").split(",") if value else ():
        gpu = (rocr_entry if name == ROCR else hip_entry)(entry, gpus)
        if gpu is None or (name == ROCR and gpu in kept):
            return kept, entry
        if gpu not in kept:
            kept.append(gpu)
    return kept, None


def visible(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> Visibility:
    masks = [ROCR] if ROCR in environ else []
    masks += [name for name in (HIP, CUDA) if environ.get(name)][:1]
    shown = " and ".join(f"{name}={environ[name]!r}" for name in masks)
    findings = []
    left = list(gpus)
    for name in masks:
        count = len(left)
        left, bad = apply(name, environ[name], left)
        if bad is not None and left:
            message = (
                f"The runtime stops reading {name}={environ[name]!r} at {bad!r}. An entry is a number from 0 "
                f"to {count - 1} or a UUID, given once, with only commas between."
            )
            fix = f"unset {' '.join(masks)}; export {HIP}={indices(left)}"
            findings.append(Finding("mask-cut-short", "warning", message, fix))
    stacked = f" The second counts from 0 among the GPUs that {ROCR} leaves." if len(masks) > 1 else ""
    if gpus and not left:
        message = f"With {shown}, no GPU is visible. This host has GPU {listing(gpu.index for gpu in gpus)}."
        name = "masks-stacked" if stacked else "mask-hides-all"
        findings.append(Finding(name, "error", message + stacked, f"unset {' '.join(masks)}"))
    elif left and stacked:
        message = f"{shown} both apply, and leave GPU {listing(gpu.index for gpu in left)}.{stacked}"
        fix = f"unset {' '.join(masks)}; export {HIP}={indices(left)}"
        findings.append(Finding("masks-stacked", "warning", message, fix))
    if HIP in masks and environ.get(CUDA) and environ[CUDA] != environ[HIP]:
        message = (
            f"{HIP}={environ[HIP]!r} and {CUDA}={environ[CUDA]!r} differ. The runtime follows the first, "
            "and a plain `vllm serve` refuses to start."
        )
        findings.append(Finding("masks-differ", "warning", message, f"unset {CUDA}"))
    hidden = tuple(replace(each, message=redaction.text(each.message)) for each in findings)
    return Visibility(tuple(left), tuple(masks), hidden)


def indices(gpus: Sequence[Gpu]) -> str:
    return ",".join(str(gpu.index) for gpu in gpus)
