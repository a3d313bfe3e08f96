"""The GPUs in the topology of KFD, the kernel's compute driver, numbered as ROCm's runtime numbers them."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx_hardware import sysfs, targets

TOPOLOGY = "sys/class/kfd/kfd/topology"
UNKNOWN = "unknown"
"""The target of a GPU whose kernel is too old to tell it."""
DEVICE_HEAPS = (1, 2)
DOORBELL_SHIFT, CURRENT_DOORBELL = 12, 2
PCIE_LINK = 2
LINK_ENABLED, NO_ATOMICS = 0b1, 0b1100


@dataclass(frozen=True)
class Gpu:
    node: int
    """Its folder in sysfs."""
    runtime_node: int
    """The same, less the nodes before it that the runtime skips. Per-node overrides use this."""
    index: int
    """Its place among the GPUs before any mask, which is its number in ROCR_VISIBLE_DEVICES."""
    target: str
    memory_bytes: int | None
    integrated: bool
    unique_id: int = 0
    vram_bytes: int | None = None
    gtt_bytes: int | None = None
    render_minor: int | None = None
    has_old_doorbell: bool = False
    lacks_atomics: bool = False
    """Its PCIe link to the CPU carries no atomic operations."""
    used_bytes: int | None = None
    """What programs hold of its memory now."""

    @property
    def uuid(self) -> str | None:
        return f"GPU-{self.unique_id:016x}" if self.unique_id else None


@dataclass(frozen=True)
class Topology:
    gpus: tuple[Gpu, ...] = ()
    denied_nodes: tuple[int, ...] = ()
    """Those that a container or a service keeps from this process."""
    unreadable_nodes: tuple[int, ...] = ()


def target_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def target_of(properties: dict[str, int]) -> str:
    if version := properties.get("gfx_target_version"):
        return target_name(version // 10000, version // 100 % 100, version % 100)
    device = properties.get("device_id")
    return next((chip.name for chip in targets.chips().values() if device in chip.device_ids), UNKNOWN)


def open_error(device: Path) -> int | None:
    """The error number with which a device file would refuse us."""
    if os.access(device, os.R_OK | os.W_OK):  # Opening it would wake a sleeping GPU.
        return None
    try:
        os.close(os.open(device, os.O_RDWR))
    except OSError as error:
        return error.errno or errno.EIO
    return None


def children(folder: Path) -> list[dict[str, int]]:
    return [sysfs.pairs(sysfs.text(folder / f"{child}/properties")) for child in sysfs.numbered(folder)]


def read_gpu(root: Path, folder: Path, properties: dict[str, int], runtime_node: int, index: int) -> Gpu:
    target = target_of(properties)
    integrated = targets.chip(target).integrated or properties.get("cpu_cores_count", 0) > 0
    banks = children(folder / "mem_banks")
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in DEVICE_HEAPS)
    vram = gtt = None
    device = root / f"sys/class/drm/renderD{properties.get('drm_render_minor')}/device"
    if integrated or not memory:
        vram = sysfs.number(device / "mem_info_vram_total")
        gtt = sysfs.number(device / "mem_info_gtt_total") if integrated else None
        memory = max(memory, vram or 0, gtt or 0)  # KFD gives an integrated GPU the larger pool, not both.
    pool = "gtt" if integrated and memory > (vram or 0) else "vram"
    is_partition = (
        sysfs.number(device / f"mem_info_{pool}_total") or 0
    ) > 1.5 * memory  # It counts them all.
    capability = properties.get("capability")
    pcie = [link.get("flags", 0) for link in children(folder / "io_links") if link.get("type") == PCIE_LINK]
    return Gpu(
        node=int(folder.name),
        runtime_node=runtime_node,
        index=index,
        target=target,
        memory_bytes=memory or None,
        integrated=integrated,
        unique_id=properties.get("unique_id", 0),
        vram_bytes=vram,
        gtt_bytes=gtt,
        render_minor=properties.get("drm_render_minor") or None,
        has_old_doorbell=bool(capability and capability >> DOORBELL_SHIFT & 0b11 != CURRENT_DOORBELL),
        lacks_atomics=any(flags & LINK_ENABLED and flags & NO_ATOMICS for flags in pcie),
        used_bytes=None if is_partition else sysfs.number(device / f"mem_info_{pool}_used"),
    )


def read(root: Path = Path("/"), simulated: Path | None = None) -> Topology:
    """The runtime skips a node that it is denied, or whose render node is missing.

    A `simulated` topology stands in for sysfs and has no device files, as with HSA_MODEL_TOPOLOGY.
    """
    nodes = (simulated or root / TOPOLOGY) / "nodes"
    has_dev = not simulated and os.path.isdir(root / "dev")
    gpus: list[Gpu] = []
    denied: list[int] = []
    unreadable: list[int] = []
    runtime_node = 0
    for node in sysfs.numbered(nodes):
        folder = nodes / str(node)
        try:
            properties = sysfs.pairs((folder / "properties").read_text(errors="replace"))
        except PermissionError:
            denied.append(node)
            continue
        except OSError:
            properties = {}
        if properties.get("simd_count"):
            minor = properties.get("drm_render_minor")
            refusal = open_error(root / f"dev/dri/renderD{minor}") if has_dev and minor else None
            if refusal in (errno.ENOENT, errno.EPERM):
                denied.append(node)
                continue
            gpus.append(read_gpu(root, folder, properties, runtime_node, len(gpus)))
        elif "simd_count" not in properties and not properties.get("cpu_cores_count"):
            unreadable.append(node)
            if node > 0 and sysfs.number(folder / "gpu_id") != 0:
                continue
        runtime_node += 1
    return Topology(tuple(gpus), tuple(denied), tuple(unreadable))
