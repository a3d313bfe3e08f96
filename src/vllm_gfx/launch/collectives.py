"""What stops several GPUs from working together."""

import re
from collections.abc import Iterator, Mapping, Sequence

from vllm_gfx.findings import Finding, Severity
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.findings import listing
from vllm_gfx.launch.request import Request
from vllm_gfx_hardware import targets
from vllm_gfx_hardware.kfd import Gpu

LEGACY_IPC = "HSA_ENABLE_IPC_MODE_LEGACY"
ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
NO_CUSTOM_ALL_REDUCE = "--disable-custom-all-reduce"


def expandable_segments(environ: Mapping[str, str]) -> list[str]:
    """The variables that turn them on."""
    pattern = r"expandable_segments\s*:\s*True"
    return [name for name in ALLOCATOR_VARIABLES if re.search(pattern, environ.get(name, ""))]


def findings(
    gpus: Sequence[Gpu], runs_as: str, environ: Mapping[str, str], severity: Severity
) -> Iterator[Finding]:
    if lacking := [gpu.index for gpu in gpus if gpu.lacks_atomics and not gpu.integrated]:
        message = f"The link to GPU {listing(lacking)} has no PCIe atomics, and RCCL needs them to join GPUs."
        fix = "# use a slot that is wired to the CPU, not the chipset; a virtual machine must pass atomics through"
        yield Finding("no-pcie-atomics", severity, message, fix)
    if environ.get(LEGACY_IPC) == "1":
        message = (
            f"With {LEGACY_IPC}=1, GPUs can share memory only under AMD's own amdgpu-dkms driver. "
            "Under the kernel's, a start on several GPUs fails in hipIpcGetMemHandle."
        )
        yield Finding("legacy-ipc", severity, message, f"unset {LEGACY_IPC}")
    for name in expandable_segments(environ):
        message = (
            f"{name} turns on expandable_segments, whose memory GPUs cannot share. "
            "On several GPUs, it is reported to cause failures in hipIpcGetMemHandle, and wrong answers."
        )
        yield Finding("expandable-segments", severity, message, f"unset {name}")
    for name, entry in targets.chip(runs_as).multi_gpu_env.items():
        if environ.get(name, entry["value"]).lower() != entry["value"].lower():
            message = f"You set {name} to other than {entry['value']}, and it stays, but {entry['why']}."
            yield Finding("variable-risky", severity, message, f"unset {name}")


def additions(request: Request, environ: Mapping[str, str]) -> Iterator[Addition]:
    is_chosen = request.has(NO_CUSTOM_ALL_REDUCE, NO_CUSTOM_ALL_REDUCE.replace("--", "--no-"))
    if request.world_size > 1 and expandable_segments(environ) and not is_chosen:
        yield Addition((NO_CUSTOM_ALL_REDUCE,), "it would share expandable segments between GPUs")
