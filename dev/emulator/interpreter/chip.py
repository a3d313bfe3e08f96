"""What differs between the generations of GPU that are modelled."""

from dataclasses import dataclass
from typing import Literal

from dev.emulator.interpreter.faults import Unsupported

Access = Literal["load", "store", "lds", "scalar"]
# The counter on which each kind of access is waited for, by the generation that brought it in.
COUNTERS: dict[int, dict[Access, str]] = {
    9: {"load": "vmcnt", "store": "vmcnt", "lds": "lgkmcnt", "scalar": "lgkmcnt"},
    10: {"load": "vmcnt", "store": "vscnt", "lds": "lgkmcnt", "scalar": "lgkmcnt"},
    12: {"load": "loadcnt", "store": "storecnt", "lds": "dscnt", "scalar": "kmcnt"},
}
MODELLED = ("gfx906", "gfx908", "gfx103", "gfx11", "gfx120")


def models(name: str) -> bool:
    return name.startswith(MODELLED) and "generic" not in name


@dataclass(frozen=True)
class Chip:
    name: str

    def __post_init__(self) -> None:
        if not models(self.name):
            raise Unsupported(
                f"this is a code object for {self.name}, and not for gfx906, gfx908 or RDNA 2 to 4"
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
        return self.name == "gfx908"

    @property
    def counters(self) -> dict[Access, str]:
        return COUNTERS[max(since for since in COUNTERS if since <= self.generation)]
