"""What one launch costs: read from its code object and counted in the interpreter."""

from dataclasses import dataclass, replace

from dev import interpreter
from dev.interpreter.timing import occupancy
from vllm_gfx import codeobject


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


def compiled(code: codeobject.CodeObject, name: str, threads: int, dynamic_lds: int = 0) -> Figures:
    """The figures of the kernel `name`, launched in workgroups of `threads`."""
    (kernel,) = (each for each in code.kernels if each.name == name)
    needs = kernel.vgprs, kernel.sgprs, threads, kernel.lds_bytes + dynamic_lds
    return Figures(kernel.vgpr_spills, occupancy.waves(code.target, *needs))


def executed(figures: Figures, counts: interpreter.Counts, *, read: int, needed: float) -> Figures:
    """With a run's figures added: it `read` so many bytes of weights, where `needed` is the least."""
    return replace(
        figures, vector_per_kib=counts.vector_instructions / needed * 1024, bytes_ratio=read / needed
    )
