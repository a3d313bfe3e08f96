"""What one launch costs: read from its code object and counted in the interpreter."""

from dataclasses import dataclass, replace

from dev import interpreter
from vllm_gfx import codeobject
from vllm_gfx_hardware import targets


@dataclass(frozen=True)
class Simd:
    """What one SIMD offers its waves. `sharing` SIMDs pool their LDS, and take a workgroup between them."""

    vgprs: int
    vgpr_granule: int
    sgprs: int | None
    most_waves: int
    sharing: int
    lds_bytes: int


# From LLVM's AMDGPUBaseInfo. gfx1030 runs in its default mode, with two compute units as one.
GCN = Simd(vgprs=256, vgpr_granule=4, sgprs=800, most_waves=10, sharing=4, lds_bytes=65536)
RDNA2 = Simd(vgprs=1024, vgpr_granule=16, sgprs=None, most_waves=16, sharing=4, lds_bytes=131072)
SIMDS = {"gfx906": GCN, "gfx908": GCN, "gfx1030": RDNA2}
SGPR_GRANULE = 16


@dataclass(frozen=True)
class Figures:
    """The last two are None until the launch has been run."""

    spills: int
    waves: float
    """How many fit on a SIMD at once."""
    vector_per_kib: float | None = None
    bytes_ratio: float | None = None
    """The bytes that it read, over the least that it could have."""


@dataclass(frozen=True)
class Row:
    case: str
    target: str
    stock: Figures | None
    ours: Figures


def rounded_up(value: int, granule: int) -> int:
    return max(1, -(-value // granule)) * granule


def occupancy(kernel: codeobject.Kernel, target: str, threads: int, dynamic_lds: int) -> float:
    simd = SIMDS[target]
    waves = min(simd.most_waves, simd.vgprs // rounded_up(kernel.vgprs, simd.vgpr_granule))
    if simd.sgprs:
        waves = min(waves, simd.sgprs // rounded_up(kernel.sgprs, SGPR_GRANULE))
    in_group = -(-threads // targets.table()[target].wave)
    groups = min(waves * simd.sharing // in_group, simd.lds_bytes // max(1, kernel.lds_bytes + dynamic_lds))
    return groups * in_group / simd.sharing


def compiled(code: codeobject.CodeObject, name: str, threads: int, dynamic_lds: int = 0) -> Figures:
    """The figures of the kernel `name`, launched in workgroups of `threads`."""
    (kernel,) = (each for each in code.kernels if each.name == name)
    return Figures(kernel.vgpr_spills, occupancy(kernel, code.target, threads, dynamic_lds))


def executed(figures: Figures, counts: interpreter.Counts, *, read: int, needed: float) -> Figures:
    """With a run's figures added: it `read` so many bytes of weights, where `needed` is the least."""
    return replace(
        figures, vector_per_kib=counts.vector_instructions / needed * 1024, bytes_ratio=read / needed
    )
