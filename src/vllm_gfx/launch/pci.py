"""The AMD GPUs on the PCI bus, whether or not a driver has taken them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx_hardware import sysfs, targets

DEVICES = "sys/bus/pci/devices"
AMD = "0x1002"
DRIVER = "amdgpu"


@dataclass(frozen=True)
class Card:
    address: str
    target: str
    driver: str | None


def cards(root: Path) -> Iterator[Card]:
    """Those that the table of targets knows."""
    chips = {f"{device:#06x}": chip.name for chip in targets.chips().values() for device in chip.device_ids}
    for folder in sorted((root / DEVICES).glob("*")):
        if sysfs.text(folder / "vendor") == AMD and (target := chips.get(sysfs.text(folder / "device"))):
            link = folder / "driver"
            yield Card(folder.name, target, Path(os.readlink(link)).name if link.is_symlink() else None)
