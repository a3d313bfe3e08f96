"""Reads the machine: its GPUs, the device files, the kernel and the memory."""

import errno
import grp
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx.launch import pci
from vllm_gfx_hardware import kfd, sysfs
from vllm_gfx_hardware.kfd import Gpu

NODES = f"{kfd.TOPOLOGY}/nodes"
KFD = "/dev/kfd"
UNMAPPED_GROUP = 65534
"""What a user namespace, such as a rootless container's, shows for a group of the host."""


@dataclass(frozen=True)
class Barrier:
    """A device file that we cannot open."""

    path: str
    error: int
    group: str = ""
    """The group whose members may open it, if there is one."""
    is_member: bool = False
    """The user has joined that group, though this login does not have it."""
    is_unmapped: bool = False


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
    absent: tuple[pci.Card, ...] = ()
    """The cards that are on the PCI bus, and not among `gpus`."""
    is_wsl: bool = False
    is_container: bool = False


def owning_group(root: Path, file: Path) -> tuple[str, bool]:
    status = file.stat()
    if status.st_gid == 0 or not status.st_mode & stat.S_IWGRP:
        return "", False
    named = re.search(rf"^([^:\n]+):[^:\n]*:{status.st_gid}:", sysfs.text(root / "etc/group"), re.MULTILINE)
    try:
        group = grp.getgrgid(status.st_gid)
        name, members = group.gr_name, group.gr_mem
    except KeyError:
        name, members = str(status.st_gid), []
    return named[1] if named else name, os.environ.get("USER") in members


def barrier(root: Path, path: str) -> Barrier | None:
    file = root / path.lstrip("/")
    error = kfd.open_error(file)
    if error == errno.EACCES and os.path.exists(file):
        return Barrier(path, error, *owning_group(root, file), file.stat().st_gid == UNMAPPED_GROUP)
    return Barrier(path, error) if error else None


def absent_cards(root: Path, topology: kfd.Topology) -> Iterator[pci.Card]:
    """KFD's are told from the rest by counting, since one card can be several of its nodes."""
    unmatched = Counter(gpu.target for gpu in topology.gpus)
    is_whole = not topology.denied_nodes and not topology.unreadable_nodes
    for card in sorted(pci.cards(root), key=lambda card: card.driver != pci.DRIVER):
        unmatched[card.target] -= 1
        if unmatched[card.target] < 0 and (is_whole or card.driver != pci.DRIVER):
            yield card


def read(root: Path) -> Host:
    topology = kfd.read(root)
    has_dev = os.path.isdir(root / "dev")
    devices = [KFD, *(f"/dev/dri/renderD{gpu.render_minor}" for gpu in topology.gpus if gpu.render_minor)]
    memory = {key: kib * 1024 for key, kib in sysfs.pairs(sysfs.text(root / "proc/meminfo")).items()}
    release = re.search(
        r"\d+\.\d+\S*", sysfs.text(root / "proc/sys/kernel/osrelease") or sysfs.text(root / "proc/version")
    )
    return Host(
        gpus=topology.gpus,
        has_driver=os.path.isdir(root / NODES),
        has_dev=has_dev,
        barriers=tuple(filter(None, (barrier(root, path) for path in devices if has_dev))),
        denied_nodes=topology.denied_nodes,
        unreadable_nodes=topology.unreadable_nodes,
        kernel=release[0] if release else "",
        memory_bytes=memory.get("MemTotal"),
        available_bytes=memory.get("MemAvailable"),
        absent=tuple(absent_cards(root, topology)),
        is_wsl=os.path.exists(root / "dev/dxg") or bool(release and "microsoft" in release[0].lower()),
        is_container=any(os.path.exists(root / mark) for mark in ("run/.containerenv", ".dockerenv")),
    )
