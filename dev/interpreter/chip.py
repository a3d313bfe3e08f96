"""What differs between the generations of GPU that are modelled."""

from dataclasses import dataclass
from typing import Literal

from dev.interpreter.faults import Unsupported

Access = Literal["load", "store", "lds", "scalar"]
# The counter on which each kind of access is waited for, by the generation that brought it in.
COUNTERS: dict[int, dict[Access, str]] = {
    9: {"load": "vmcnt", "store": "vmcnt", "lds": "lgkmcnt", "scalar": "lgkmcnt"},
    10: {"load": "vmcnt", "store": "vscnt", "lds": "lgkmcnt", "scalar": "lgkmcnt"},
    12: {"load": "loadcnt", "store": "storecnt", "lds": "dscnt", "scalar": "kmcnt"},
}
MODELLED = ("gfx906", "gfx908", "gfx90a", "gfx103", "gfx11", "gfx120")


def models(name: str) -> bool:
    return name.startswith(MODELLED) and "generic" not in name


@dataclass(frozen=True)
class Chip:
    name: str

    def __post_init__(self) -> None:
        if not models(self.name):
            raise Unsupported(
                f"this is a code object for {self.name}, and not for gfx906, CDNA 1 or 2, or RDNA 2 to 4"
            )

    @property
    def generation(self) -> int:
        return int(self.name[3:-2])

    @property
    def lanes(self) -> int:
        return 64 if self.generation == 9 else 32

    @property
    def has_accumulators(self) -> bool:
        """The matrix unit's own registers, a0 and so on."""
        return self.name in ("gfx908", "gfx90a")

    @property
    def vgpr_granule(self) -> int:
        """The unit in which a descriptor counts them. On gfx90a, that count includes the accumulators."""
        return 8 if self.name == "gfx90a" else 256 // self.lanes

    @property
    def packs_thread_ids(self) -> bool:
        """Whether x, y and z share v0, with ten bits each."""
        return self.name == "gfx90a" or self.generation >= 11

    @property
    def flushes_16_bit_products(self) -> bool:
        """Whether its dot and matrix instructions take a subnormal fp16 or bf16 for zero."""
        return self.name == "gfx90a"

    @property
    def most_workgroups(self) -> int:
        """Along y or z. gfx12 keeps both of a workgroup's numbers in one register."""
        return 1 << (16 if self.generation >= 12 else 32)

    @property
    def counters(self) -> dict[Access, str]:
        return COUNTERS[max(since for since in COUNTERS if since <= self.generation)]
