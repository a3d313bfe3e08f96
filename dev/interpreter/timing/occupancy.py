"""How many waves fit on a SIMD at once. The limits are those of LLVM's AMDGPUBaseInfo."""

from dataclasses import dataclass

from dev.interpreter.chip import Chip
from dev.interpreter.timing import cards

SIMDS = 4
"""So many take a workgroup between them, and pool their LDS: a compute unit of gfx9, or a pair of RDNA's."""
SGPR_GRANULE = 16


@dataclass(frozen=True)
class Simd:
    vgprs: int
    vgpr_granule: int
    sgprs: int | None
    most_waves: int
    lds_bytes: int


GCN = Simd(vgprs=256, vgpr_granule=4, sgprs=800, most_waves=10, lds_bytes=65536)
RDNA = Simd(vgprs=1024, vgpr_granule=16, sgprs=None, most_waves=16, lds_bytes=131072)
LARGE_RDNA = Simd(vgprs=1536, vgpr_granule=24, sgprs=None, most_waves=16, lds_bytes=131072)
BY_TARGET = {
    **dict.fromkeys(("gfx906", "gfx908"), GCN),
    "gfx1030": RDNA,
    **dict.fromkeys(("gfx1100", "gfx1151", "gfx1201"), LARGE_RDNA),
}


def simds(target: str) -> int:
    """Of its whole card."""
    return cards.of(target).compute_units * Chip(target).lanes // 16


def processors(target: str) -> int:
    """The compute units that torch reports. On RDNA it counts them in pairs."""
    return simds(target) // SIMDS


def rounded_up(value: int, granule: int) -> int:
    return max(1, -(-value // granule)) * granule


def waves(target: str, vgprs: int, sgprs: int, threads: int, lds_bytes: int) -> float:
    simd = BY_TARGET[target]
    most = min(simd.most_waves, simd.vgprs // rounded_up(vgprs, simd.vgpr_granule))
    if simd.sgprs:
        most = min(most, simd.sgprs // rounded_up(sgprs, SGPR_GRANULE))
    in_group = -(-threads // Chip(target).lanes)
    return min(most * SIMDS // in_group, simd.lds_bytes // max(1, lds_bytes)) * in_group / SIMDS
