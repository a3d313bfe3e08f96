"""Which of KFD's GPUs ROCm's runtime offers, and as what, under the masks and the HSA overrides.

There are two layers. ROCr applies the overrides and its own mask, and drops the chips that it does not know.
HIP then applies its mask to what is left.
"""

import re
from collections.abc import Mapping, Sequence

from vllm_gfx_hardware import kfd, targets
from vllm_gfx_hardware.kfd import Gpu

ROCR, HIP, CUDA = MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
NO_OVERRIDE = kfd.target_name(0, 0, 0)
VERSION = re.compile(r"\.".join([r"\s*\+?0*(\d{1,3})"] * 3), re.ASCII)
C_SPACE = " \t\n\v\f\r"
C_INTEGER = re.compile(r"([+-]?)(?:0X([0-9A-F]{1,8})|(0[0-7]{0,10})|([1-9][0-9]{0,9}))")


def parse_version(value: str) -> str | None:
    """The target that an override's value names, or None where the runtime would refuse it."""
    if not (match := VERSION.fullmatch(value)):
        return None
    major, minor, stepping = map(int, match.groups())
    if major > 63 or minor > 255 or stepping > 255:
        return None
    if max(minor, stepping) > 15:  # 9.0.16 is not gfx9010, and 1.16.0 is not gfx1100.
        return f"{major}.{minor}.{stepping}"
    return kfd.target_name(major, minor, stepping)


def version(target: str) -> str:
    return f"{target[3:-2]}.{int(target[-2], 16)}.{int(target[-1], 16)}"


def per_node(gpu: Gpu) -> str:
    return f"{OVERRIDE}_{gpu.runtime_node}"


def override_name(gpu: Gpu, environ: Mapping[str, str]) -> str | None:
    """The variable that the runtime reads for this GPU."""
    return next((name for name in (per_node(gpu), OVERRIDE) if name in environ), None)


def runs_as(gpu: Gpu, environ: Mapping[str, str]) -> str | None:
    """The target whose code the runtime gives this GPU, or None where its override is malformed."""
    name = override_name(gpu, environ)
    named = parse_version(environ[name]) if name else NO_OVERRIDE
    return gpu.target if named == NO_OVERRIDE else named


def is_known(target: str | None) -> bool:
    """Our table holds the chips that ROCr knows. It has its own list of device IDs for an old kernel."""
    return target == kfd.UNKNOWN or target in targets.chips()


def starts(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> bool:
    """One GPU can stop the whole runtime, even where a mask hides it."""
    return all(runs_as(gpu, environ) and not gpu.has_old_doorbell for gpu in gpus)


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


def apply_mask(name: str, value: str, gpus: Sequence[Gpu]) -> tuple[list[Gpu], str | None]:
    """The GPUs that a mask leaves, and the entry that ended it. ROCr ends at a repeat; HIP skips it."""
    if name != ROCR and (quoted := re.fullmatch(r'"(.*)"', value)):
        value = quoted[1]
    kept: list[Gpu] = []
    for entry in value.removesuffix(",").split(",") if value else ():
        gpu = (rocr_entry if name == ROCR else hip_entry)(entry, gpus)
        if gpu is None or (name == ROCR and gpu in kept):
            return kept, entry
        if gpu not in kept:
            kept.append(gpu)
    return kept, None


def hip_mask(environ: Mapping[str, str]) -> str | None:
    """The variable that HIP reads. An empty one counts, and hides every GPU."""
    return next((name for name in (HIP, CUDA) if name in environ), None)


def offered(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """What ROCr hands to HIP. The numbers in HIP's mask, and vLLM's "physical" ones, index this list."""
    if not starts(gpus, environ):
        return []
    left = apply_mask(ROCR, environ[ROCR], gpus)[0] if ROCR in environ else gpus
    return [gpu for gpu in left if is_known(runs_as(gpu, environ))]


def visible(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """What a program sees, in torch's order."""
    left, name = offered(gpus, environ), hip_mask(environ)
    return apply_mask(name, environ[name], left)[0] if name else left
