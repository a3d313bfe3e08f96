"""Each GPU's memory, load and temperature, as the amdgpu driver reports them now."""

from dataclasses import dataclass
from pathlib import Path

from vllm_gfx_hardware import kfd, sysfs


@dataclass(frozen=True)
class Reading:
    """A value is None where the driver does not give it, as for a GPU that is asleep."""

    index: int
    target: str
    memory_bytes: int | None
    used_bytes: int | None
    busy_percent: int | None
    celsius: float | None
    """At its hottest sensor."""


def of(gpu: kfd.Gpu, root: Path) -> Reading:
    device = root / f"sys/class/drm/renderD{gpu.render_minor}/device"
    hottest = max(filter(None, map(sysfs.number, device.glob("hwmon/*/temp*_input"))), default=None)
    busy = sysfs.number(device / "gpu_busy_percent")
    return Reading(gpu.index, gpu.target, gpu.memory_bytes, gpu.used_bytes, busy, hottest and hottest / 1000)


def read(root: Path) -> list[Reading]:
    return [of(gpu, root) for gpu in kfd.read(root).gpus]
