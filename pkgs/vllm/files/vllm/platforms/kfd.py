# SPDX-License-Identifier: Apache-2.0
"""The GPUs that ROCm's runtime will offer, read from the kernel driver without starting the runtime."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

TOPOLOGY = "/sys/class/kfd/kfd/topology"
RENDER_NODES = Path("/dev/dri")


@dataclass(frozen=True)
class Gpu:
    """`index` counts GPUs before any mask. `arch` is empty where the kernel is too old to tell."""

    index: int
    arch: str
    uuid: str = ""


def _nodes() -> Iterator[dict[str, int]]:
    """The properties of each node that this process may use, CPUs included, in the runtime's order."""
    simulated = os.environ.get("HSA_MODEL_TOPOLOGY")  # The runtime's own variable.
    for node in sorted(Path(simulated or TOPOLOGY).glob("nodes/[0-9]*"), key=lambda path: int(path.name)):
        try:
            words = (node / "properties").read_text().split()
        except OSError:  # A container's device list denies this node.
            continue
        properties = dict(zip(words[::2], map(int, words[1::2]), strict=False))
        render_node = RENDER_NODES / f"renderD{properties.get('drm_render_minor')}"
        if simulated or not properties.get("simd_count") or render_node.exists():
            yield properties


def _arch(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def overridden_arch(node: int | None = None) -> str:
    """The architecture whose code an HSA override makes a node run, if any."""
    name = "HSA_OVERRIDE_GFX_VERSION"
    parts = os.environ.get(f"{name}_{node}", os.environ.get(name, "")).strip().split(".")
    if len(parts) != 3 or not all(part.isdecimal() for part in parts):
        return ""
    major, minor, stepping = map(int, parts)
    return _arch(major * 10000 + minor * 100 + stepping)


def gpus() -> list[Gpu]:
    found = [(number, node) for number, node in enumerate(_nodes()) if node.get("simd_count")]
    return [
        Gpu(
            index,
            overridden_arch(number) or _arch(node.get("gfx_target_version", 0)),
            f"GPU-{node['unique_id']:016X}" if node.get("unique_id") else "",
        )
        for index, (number, node) in enumerate(found)
    ]


def _masked(candidates: Sequence[Gpu], mask: str) -> list[Gpu]:
    """A mask lists positions or the starts of UUIDs. Its first bad entry ends it."""
    chosen: list[Gpu] = []
    for entry in (entry.strip().upper() for entry in mask.split(",")):
        if entry.isdecimal():
            matches = list(candidates[int(entry) :][:1])
        else:
            matches = [gpu for gpu in candidates if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def offered(every_gpu: Sequence[Gpu]) -> list[Gpu]:
    """What ROCR_VISIBLE_DEVICES leaves. vLLM's "physical" device numbers index this list."""
    mask = os.environ.get("ROCR_VISIBLE_DEVICES")
    return list(every_gpu) if mask is None else _masked(every_gpu, mask)


def visible(every_gpu: Sequence[Gpu]) -> list[Gpu]:
    """What both masks leave, in torch's order."""
    mask = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    return _masked(offered(every_gpu), mask) if mask else offered(every_gpu)
