"""What is wrong with the host itself, whatever is served on it."""

import errno
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from vllm_gfx.findings import Finding, Severity
from vllm_gfx.launch import pci
from vllm_gfx.launch.build import release
from vllm_gfx.launch.findings import gib, listing
from vllm_gfx.launch.host import KFD, NODES, Barrier, Host
from vllm_gfx_hardware import sysfs, targets
from vllm_gfx_hardware.kfd import Gpu

SERVE_CPU = "nix run .#serve-cpu"
PASS_DEVICES = "# start the container with: --device /dev/kfd --device /dev/dri"
DMESG = "sudo dmesg | grep -i -e amdgpu -e kfd"
STRIX_HALO = "gfx1151"
STRIX_HALO_KERNEL = "6.18.4"
GENEROUS_SHARE = 0.7
PAGE_BYTES = 4096


def processor(root: Path) -> Iterator[Finding]:
    """Apart from `Host`, since this file is slow to read on a large machine."""
    features = re.search(r"^flags\s*:(.*)", sysfs.text(root / "proc/cpuinfo"), re.MULTILINE)
    if features and "avx2" not in features[1].split():
        message = "This CPU has no AVX2, which nixpkgs' ROCm compiler and vLLM's CPU engine both need."
        yield Finding(
            "no-avx2", "warning", message, "# in a virtual machine, pass the host's CPU type through"
        )


def absent(host: Host, has_code: bool) -> Iterator[Finding]:
    """The cards that the runtime lacks. Where no other GPU `has_code`, they are why nothing can start."""
    for card in host.absent:
        chip = targets.chip(card.target)
        which = f"The {card.target} card at {card.address} ({chip.products[0]} or a relative)"
        is_wanted = not chip.integrated and (card.target in targets.table() or chip.compatible)
        severity: Severity = "info" if not is_wanted else "warning" if has_code else "error"
        if card.driver not in (None, pci.DRIVER):
            message = f"{which} is held by the driver {card.driver}, and ROCm needs {pci.DRIVER}."
            fix = "# unless a virtual machine uses it, give it back to amdgpu and reboot"
            yield Finding("card-taken", "info" if has_code else severity, message, fix)
        elif card.driver:
            message = f"{which} has its driver, but KFD left it out, as it does some with no PCIe atomics."
            yield Finding("card-left-out", severity, message, DMESG)
        else:
            message = (
                f"{which} is on the PCI bus with no driver. The kernel's log says why: often it lacks the "
                "card's firmware, or Above 4G Decoding is off in the machine's own, or it booted with nomodeset."
            )
            yield Finding("card-without-driver", severity, message, DMESG)


def presence(host: Host) -> Iterator[Finding]:
    severity: Severity = "warning" if host.gpus else "error"
    on_cpu = f"To serve on the CPU instead, use {SERVE_CPU} or --targets cpu."
    if not host.has_driver and host.is_wsl:
        message = (
            "This is WSL, which has no amdgpu driver: Windows lends its GPU through /dev/dxg. Our builds need "
            f"/dev/kfd, so run them on Linux itself, or use AMD's ROCm for WSL with its own vLLM. {on_cpu}"
        )
        yield Finding("wsl", "error", message, SERVE_CPU)
    elif not host.has_driver:
        message = (
            f"There is no AMD GPU here, or the amdgpu driver is not loaded: /{NODES} is missing. {on_cpu}"
        )
        load = (
            "# on the container's host: sudo modprobe amdgpu" if host.is_container else "sudo modprobe amdgpu"
        )
        yield Finding("no-driver", "error", message, f"{load}  # with no AMD GPU: {SERVE_CPU}")
    if host.denied_nodes:
        message = (
            f"A container or service denies KFD node {listing(host.denied_nodes)}, or lacks its render node. "
            "The runtime numbers only the GPUs that are left."
        )
        yield Finding("nodes-denied", severity, message, PASS_DEVICES)
    if host.unreadable_nodes:
        message = (
            f"The properties of KFD node {listing(host.unreadable_nodes)} are missing, empty or unreadable."
        )
        yield Finding("node-unreadable", severity, message, DMESG)
    if host.has_driver and not host.gpus:
        message = f"The driver shows no AMD GPU that this process can use. {on_cpu}"
        yield Finding("no-gpu", "error", message, SERVE_CPU)


def doorbells(host: Host) -> Iterator[Finding]:
    if old := [gpu for gpu in host.gpus if gpu.has_old_doorbell]:
        message = (
            f"GPU {listing(f'{gpu.index} ({gpu.target})' for gpu in old)} has a deprecated doorbell type, as "
            "cards before Vega do. While the runtime can open it, it finds no GPU at all, whatever the masks say."
        )
        others = [f"/dev/dri/renderD{gpu.render_minor}" for gpu in host.gpus if gpu not in old]
        devices = " ".join(f"--device {path}" for path in (KFD, *others))
        fix = f"# take it out, or serve from a container that has only: {devices}" if others else SERVE_CPU
        yield Finding("old-doorbell", "error", message, fix)


def permission_fix(barrier: Barrier, is_container: bool) -> str:
    group = shlex.quote(barrier.group)
    if barrier.is_unmapped:
        return "# join its group on the host, and start this rootless container with: --group-add keep-groups"
    if is_container:
        return f"# start the container with: --group-add $(stat -c %g {barrier.path})"
    if not barrier.group:
        return f"sudo chgrp render {barrier.path} && sudo chmod g+rw {barrier.path}  # until the next boot"
    if barrier.is_member:
        return f"newgrp {group}  # or log in again: this login is older than your membership"
    if barrier.group.isdecimal():
        return f"# start the container with: --group-add {group}"
    return f'sudo usermod -aG {group} "$USER"  # then log in again; on NixOS, add it to your extraGroups'


def access(host: Host) -> Iterator[Finding]:
    if not host.gpus:
        return
    if not host.has_dev:
        message = "The sysroot has no dev/, so access to the device files was not checked."
        yield Finding("access-not-checked", "info", message, f"ls -l {KFD} /dev/dri")
    alike: dict[tuple[bool, int, str], list[Barrier]] = {}
    for barrier in host.barriers:
        alike.setdefault((barrier.path == KFD, barrier.error, barrier.group), []).append(barrier)
    for (is_kfd, error, group), barriers in alike.items():
        name, paths = "kfd-access" if is_kfd else "render-access", listing(each.path for each in barriers)
        if error == errno.EACCES:
            owner = f"the group {group} may use it" if group else "no group may use it"
            owner = "it belongs to a group of the host" if barriers[0].is_unmapped else owner
            fix = permission_fix(barriers[0], host.is_container)
            yield Finding(name, "error", f"You cannot open {paths}: {owner}.", fix)
        else:
            yield Finding(name, "error", f"You cannot open {paths}: {os.strerror(error)}.", PASS_DEVICES)


def strix_halo(host: Host, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    gpu = next((gpu for gpu in gpus if gpu.target == STRIX_HALO), None)
    if gpu is None:
        return
    if () < release(host.kernel) < release(STRIX_HALO_KERNEL):
        message = (
            f"On kernels before {STRIX_HALO_KERNEL}, Strix Halo can page-fault on its first copy. "
            f"This is {host.kernel}."
        )
        fix = "# install a newer kernel; on NixOS: boot.kernelPackages = pkgs.linuxPackages_latest;"
        yield Finding("strix-halo-kernel", "warning", message, fix)
    if gpu.vram_bytes and gpu.gtt_bytes:
        message = (
            f"Strix Halo has {gib(gpu.vram_bytes)} of VRAM and {gib(gpu.gtt_bytes)} of GTT. "
            "The engine gets the larger pool, not both."
        )
        total = gpu.vram_bytes + (host.memory_bytes or 2 * gpu.gtt_bytes)  # GTT's default is half of the RAM.
        pages = int(total * 0.85) // PAGE_BYTES
        fix = f"# for more, set the least VRAM in the firmware and boot with: ttm.pages_limit={pages}"
        is_less = max(gpu.vram_bytes, gpu.gtt_bytes) < pages * PAGE_BYTES
        is_small = max(gpu.vram_bytes, gpu.gtt_bytes) < GENEROUS_SHARE * total
        yield Finding("strix-halo-memory", "warning" if is_small else "info", message, fix if is_less else "")
