"""What the user's *_VISIBLE_DEVICES variables leave, and what is wrong with them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_gfx import redaction
from vllm_gfx.findings import Finding
from vllm_gfx.launch.findings import listing
from vllm_gfx_hardware import runtime
from vllm_gfx_hardware.kfd import Gpu
from vllm_gfx_hardware.runtime import CUDA, HIP, ROCR


@dataclass(frozen=True)
class Visibility:
    gpus: tuple[Gpu, ...]
    masks: tuple[str, ...]
    """The variables that had an effect."""
    dropped: tuple[Gpu, ...]
    """Those that ROCr's mask leaves, and that it then drops as chips that it does not know."""
    findings: tuple[Finding, ...]


def known(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[Gpu]:
    """A malformed override counts as none here, since it has a finding of its own."""
    return [gpu for gpu in gpus if runtime.is_known(runtime.runs_as(gpu, environ) or gpu.target)]


def hip_numbers(chosen: Sequence[Gpu], gpus: Sequence[Gpu], environ: Mapping[str, str]) -> str:
    """The value of HIP's mask that leaves `chosen`, once ROCr's is unset."""
    numbered = known(gpus, environ)
    return ",".join(str(numbered.index(gpu)) for gpu in chosen if gpu in numbered)


def differing(environ: Mapping[str, str]) -> Iterator[Finding]:
    if environ.get(HIP) and environ.get(CUDA) and environ[CUDA] != environ[HIP]:
        message = (
            f"{HIP}={environ[HIP]!r} and {CUDA}={environ[CUDA]!r} differ. The runtime follows the first."
        )
        yield Finding("masks-differ", "warning", message, f"unset {CUDA}")


def visible(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> Visibility:
    """As `runtime.visible`, but as if the runtime started, so that every fault is named at once."""
    names = [name for name in (ROCR, runtime.hip_mask(environ)) if name and name in environ]
    stops: list[tuple[str, str, int]] = []

    def through(name: str | None, before: Sequence[Gpu]) -> list[Gpu]:
        if name is None or name not in environ:
            return list(before)
        after, bad = runtime.apply_mask(name, environ[name], before)
        stops.extend([(name, bad, len(before))] if bad is not None and after else [])
        return after

    unmasked = through(ROCR, gpus)
    offered = known(unmasked, environ)
    left = through(runtime.hip_mask(environ), offered)

    unset = f"unset {' '.join(name for name in runtime.MASKS if name in environ)}"
    rewrite = f"{unset}; export {HIP}={hip_numbers(left, gpus, environ)}" if left else unset
    findings = [*differing(environ)]
    for name, bad, count in stops:
        message = (
            f"The runtime stops reading {name}={environ[name]!r} at {bad!r}. An entry is a number from 0 "
            f"to {count - 1} or a UUID, given once, with only commas between."
        )
        findings.append(Finding("mask-cut-short", "warning", message, rewrite))
    shown = " and ".join(f"{name}={environ[name]!r}" for name in names)
    stacked = f" The second counts from 0 among the GPUs that {ROCR} leaves." if len(names) > 1 else ""
    if not left and (offered or (gpus and not unmasked)):
        message = f"With {shown}, no GPU is visible. This host has GPU {listing(gpu.index for gpu in gpus)}."
        is_empty = not all(environ[name] for name in names)
        why = " An empty mask hides every GPU." if is_empty else stacked
        name = "masks-stacked" if stacked and not is_empty else "mask-hides-all"
        findings.append(Finding(name, "error", message + why, unset))
    elif left and stacked:
        message = f"{shown} both apply, and leave GPU {listing(gpu.index for gpu in left)}.{stacked}"
        findings.append(Finding("masks-stacked", "warning", message, rewrite))
    hidden = tuple(replace(each, message=redaction.text(each.message)) for each in findings)
    dropped = tuple(gpu for gpu in unmasked if gpu not in offered)
    return Visibility(tuple(left), tuple(names), dropped, hidden)
