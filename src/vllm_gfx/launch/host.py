"""Reads the machine: KFD's topology, the device files, the kernel and the memory."""

import errno
import grp
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx_hardware import targets

NODES = "sys/class/kfd/kfd/topology/nodes"
KFD = "/dev/kfd"
DEVICE_HEAPS = (1, 2)


@dataclass(frozen=True)
class Gpu:
    node: int
    """Its folder in sysfs."""
    runtime_node: int
    """The same, less the nodes before it that the runtime skips. Per-node overrides use this."""
    index: int
    """Its place among the GPUs that the runtime finds, before any mask."""
    target: str
    memory_bytes: int | None
    integrated: bool
    unique_id: int = 0
    vram_bytes: int | None = None
    gtt_bytes: int | None = None

    @property
    def uuid(self) -> str | None:
        return f"GPU-{self.unique_id:016x}" if self.unique_id else None


@dataclass(frozen=True)
class Barrier:
    """A device file that we cannot open."""

    path: str
    error: int
    group: str = ""
    """The group whose members may open it, if there is one."""
    is_member: bool = False
    """The user has joined that group, though this login does not have it."""


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...] = ()
    has_driver: bool = True
    has_dev: bool = True
    barriers: tuple[Barrier, ...] = ()
    denied_nodes: tuple[int, ...] = ()
    unreadable_nodes: tuple[int, ...] = ()
    kernel: str = ""
    memory_bytes: int | None = None
    available_bytes: int | None = None


def text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def number(path: Path) -> int | None:
    return int(found) if (found := text(path)).isdecimal() else None


def pairs(content: str) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^(\w+):?[ \t]+([0-9]+)", content, re.MULTILINE)}


def numbered(folder: Path) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def target_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def target_of(properties: dict[str, int]) -> str:
    if version := properties.get("gfx_target_version"):
        return target_name(version // 10000, version // 100 % 100, version % 100)
    device = properties.get("device_id")
    return next((chip.name for chip in targets.chips().values() if device in chip.device_ids), "unknown")


def owning_group(root: Path, file: Path) -> tuple[str, bool]:
    status = file.stat()
    if status.st_gid == 0 or not status.st_mode & stat.S_IWGRP:
        return "", False
    named = re.search(rf"^([^:\n]+):[^:\n]*:{status.st_gid}:", text(root / "etc/group"), re.MULTILINE)
    try:
        group = grp.getgrgid(status.st_gid)
        name, members = group.gr_name, group.gr_mem
    except KeyError:
        name, members = str(status.st_gid), []
    return named[1] if named else name, os.environ.get("USER") in members


def barrier(root: Path, path: str) -> Barrier | None:
    file = root / path.lstrip("/")
    if os.access(file, os.R_OK | os.W_OK):  # Opening it would wake a sleeping GPU.
        return None
    try:
        os.close(os.open(file, os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EACCES and os.path.exists(file):
            return Barrier(path, errno.EACCES, *owning_group(root, file))
        return Barrier(path, error.errno or errno.EIO)
    return None


def read_gpu(root: Path, node: int, properties: dict[str, int], runtime_node: int, index: int) -> Gpu:
    target = target_of(properties)
    integrated = targets.chip(target).integrated or properties.get("cpu_cores_count", 0) > 0
    folder = root / f"{NODES}/{node}/mem_banks"
    banks = [pairs(text(folder / f"{bank}/properties")) for bank in numbered(folder)]
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in DEVICE_HEAPS)
    vram = gtt = None
    if integrated or not memory:
        device = root / f"sys/class/drm/renderD{properties.get('drm_render_minor')}/device"
        vram = number(device / "mem_info_vram_total")
        gtt = number(device / "mem_info_gtt_total") if integrated else None
        memory = max(memory, vram or 0, gtt or 0)  # KFD gives an integrated GPU the larger pool, not both.
    unique_id = properties.get("unique_id", 0)
    return Gpu(node, runtime_node, index, target, memory or None, integrated, unique_id, vram, gtt)


def read(root: Path) -> Host:
    """Numbers the GPUs as ROCr does, which skips a node that it is denied or whose render node is missing."""
    has_dev = os.path.isdir(root / "dev")
    barriers = [barrier(root, KFD)] if has_dev else []
    gpus: list[Gpu] = []
    denied: list[int] = []
    unreadable: list[int] = []
    runtime_node = 0
    for node in numbered(root / NODES):
        try:
            properties = pairs((root / f"{NODES}/{node}/properties").read_text(errors="replace"))
        except PermissionError:
            denied.append(node)
            continue
        except OSError:
            properties = {}
        if properties.get("simd_count"):
            minor = properties.get("drm_render_minor")
            blocked = barrier(root, f"/dev/dri/renderD{minor}") if has_dev and minor else None
            if blocked and blocked.error in (errno.ENOENT, errno.EPERM):
                denied.append(node)
                continue
            barriers.append(blocked)
            gpus.append(read_gpu(root, node, properties, runtime_node, len(gpus)))
        elif "simd_count" not in properties and not properties.get("cpu_cores_count"):
            unreadable.append(node)
            if node > 0 and number(root / f"{NODES}/{node}/gpu_id") != 0:
                continue
        runtime_node += 1
    memory = {key: kib * 1024 for key, kib in pairs(text(root / "proc/meminfo")).items()}
    release = re.search(
        r"\d+\.\d+\S*", text(root / "proc/sys/kernel/osrelease") or text(root / "proc/version")
    )
    return Host(
        gpus=tuple(gpus),
        has_driver=os.path.isdir(root / NODES),
        has_dev=has_dev,
        barriers=tuple(filter(None, barriers)),
        denied_nodes=tuple(denied),
        unreadable_nodes=tuple(unreadable),
        kernel=release[0] if release else "",
        memory_bytes=memory.get("MemTotal"),
        available_bytes=memory.get("MemAvailable"),
    )
