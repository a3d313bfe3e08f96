"""Mock hosts for --sysroot, in KFD's format. None is a capture of a real machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30
NODES = "sys/class/kfd/kfd/topology/nodes"


@dataclass(frozen=True)
class Card:
    version: int
    """KFD's gfx_target_version."""
    vram_gib: float = 16
    gtt_gib: float = 32
    unique_id: int = 0
    doorbell: int = 2
    has_atomics: bool = True


MI50 = Card(90006, 32)
MI300_PARTITION = Card(90402, 24, unique_id=0x300)
RX_580 = Card(80003, 8, doorbell=1)
RX_5700 = Card(100100, 8)
RX_6700 = Card(100301, 12)
RX_7900 = Card(110000, 24)
RX_9070 = Card(120001, 16)
RAPHAEL = Card(100306, 0.5, gtt_gib=48)
STRIX_HALO = Card(110501, 0.5, gtt_gib=62)


def put(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{content}\n")


def put_properties(folder: Path, properties: Mapping[str, int]) -> None:
    put(folder / "properties", "\n".join(f"{key} {value}" for key, value in properties.items()))


def write(root: Path, *cards: Card, cpus: int = 1, kernel: str = "6.19.0", memory_gib: int = 124) -> Path:
    put(root / "proc/sys/kernel/osrelease", kernel)
    put(root / "proc/meminfo", f"MemTotal: {memory_gib * 2**20} kB\nMemAvailable: {memory_gib * 2**19} kB")
    put(root / "dev/kfd", "")
    for node in range(cpus):
        put(root / f"{NODES}/{node}/gpu_id", 0)
        put_properties(root / f"{NODES}/{node}", {"cpu_cores_count": 16, "simd_count": 0})
    for index, card in enumerate(cards):
        folder, minor = root / f"{NODES}/{cpus + index}", 128 + index
        put(folder / "gpu_id", 1000 + index)
        put_properties(
            folder,
            {
                "cpu_cores_count": 0,
                "simd_count": 240,
                "simd_per_cu": 4,
                "gfx_target_version": card.version,
                "drm_render_minor": minor,
                "capability": card.doorbell << 12,
                "local_mem_size": 0,
                "unique_id": card.unique_id,
            },
        )
        put_properties(folder / "io_links/0", {"type": 2, "flags": 0b1 if card.has_atomics else 0b1101})
        put_properties(folder / "mem_banks/0", {"heap_type": 1, "size_in_bytes": int(card.vram_gib * GIB)})
        put(root / f"sys/class/drm/renderD{minor}/device/mem_info_vram_total", int(card.vram_gib * GIB))
        put(root / f"sys/class/drm/renderD{minor}/device/mem_info_gtt_total", int(card.gtt_gib * GIB))
        put(root / f"dev/dri/renderD{minor}", "")
    return root
