"""A launch's time on a card, from a sample of its workgroups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dev.interpreter.arguments import Geometry
from dev.interpreter.program import Program
from dev.interpreter.timing import cards, cycles, occupancy
from dev.interpreter.timing.occupancy import SIMDS
from dev.interpreter.timing.sample import Sample

# Within a family the slowest unit decides. The families overlap well, but not perfectly.
FAMILIES = (("memory", "cache"), ("vector", "scalar", "lds", "addresses", "scalar loads"), ("latency",))
NORM = 4


def combined(parts: Mapping[str, float]) -> float:
    return math.pow(sum(max(parts.get(each, 0) for each in family) ** NORM for family in FAMILIES), 1 / NORM)


@dataclass(frozen=True)
class Estimate:
    """Of a whole launch."""

    name: str
    parts: dict[str, float]
    """The microseconds that it would take if each thing alone limited it."""
    gap_us: float
    read: float
    written: float
    """Bytes of the card's memory."""
    cache_bytes: float
    """Between L2 and the compute units."""
    opcodes: dict[str, float]
    workgroups: int
    idle: int
    """The workgroups that find little or nothing to do."""
    waves: int
    occupancy: float
    """The waves that fit on a SIMD."""
    vgprs: int
    spills: int
    trips: int
    """How often a wave stands waiting for a load that missed its compute unit's caches."""
    conflicts: float
    """The cycles of LDS, over what they would be with no bank conflicts."""
    outputs: list[int]
    """The places of the arrays among its arguments to which the sample wrote."""

    @property
    def bytes(self) -> float:
        return self.read + self.written

    @property
    def running_us(self) -> float:
        return combined(self.parts)

    @property
    def us(self) -> float:
        return self.gap_us + self.running_us

    @property
    def bound(self) -> str:
        return max(self.parts, key=self.parts.__getitem__)

    @property
    def vector_instructions(self) -> float:
        return sum(count for opcode, count in self.opcodes.items() if not opcode.startswith("s_"))

    @property
    def per_kib(self) -> float:
        return self.vector_instructions / max(1, self.bytes) * 1024

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {us:.1f}" for name, us in self.parts.items())
        return (
            f"{self.us:.1f} us, bound by {self.bound} ({parts}); {self.bytes / 1e6:.2f} MB at "
            f"{self.bytes / self.running_us / 1e3:.0f} GB/s, {self.per_kib:.1f} instructions a KiB; "
            f"{self.waves} waves, {self.occupancy:g} a SIMD, {self.vgprs} VGPRs, {self.spills} spills, "
            f"{self.trips} trips, conflicts {self.conflicts:.2f}"
        )


def of(program: Program, name: str, geometry: Geometry, sample: Sample) -> Estimate:
    card, notes = cards.of(program.chip.name), program.metadata[name]
    threads, workgroups = math.prod(geometry.block), math.prod(geometry.grid)
    in_group, lds_bytes = (
        -(-threads // program.chip.lanes),
        notes[".group_segment_fixed_size"] + geometry.dynamic_lds,
    )
    fitting = occupancy.waves(
        program.chip.name, notes[".vgpr_count"], notes[".sgpr_count"], threads, lds_bytes
    )
    simds = occupancy.simds(program.chip.name)
    # A workgroup stays on its SIMDs, so the card is busy for a whole number of rounds.
    rounds = sample.working * min(SIMDS, in_group) / simds
    unevenness = 1 + sample.working_share * (math.ceil(rounds - 1e-9) / rounds - 1)
    sharing = dict.fromkeys(("vector", "scalar"), simds)
    taken = {
        unit: sample.busy.get(unit, 0) / sharing.get(unit, card.compute_units) * unevenness
        for unit in FAMILIES[1]
    }
    taken["latency"] = max(sample.longest, sample.total / (max(fitting, in_group / SIMDS) * simds / in_group))
    # What every workgroup reads stays in a compute unit's own cache, as far as it fits.
    kept = min(sample.common_bytes, workgroups * cycles.core(program.chip).near_bytes)
    cache_bytes = sample.cache_bytes - kept * max(0, 1 - card.compute_units / workgroups)
    return Estimate(
        name,
        {
            "memory": (sample.read + sample.written) / card.memory_gbps / 1e3,
            "cache": cache_bytes / card.cache_gbps / 1e3,
            **{unit: count / card.ghz / 1e3 for unit, count in taken.items()},
        },
        card.gap_us,
        sample.read,
        sample.written,
        cache_bytes,
        {opcode: count * sample.scale for opcode, count in sample.counts.opcodes.items()},
        workgroups,
        workgroups - round(sample.working),
        workgroups * in_group,
        fitting,
        notes[".vgpr_count"],
        notes.get(".vgpr_spill_count", 0),
        sample.trips,
        sample.busy.get("lds", 1) / sample.busy.get("lds at best", 1),
        [
            int(place.split()[-1])
            for place, traffic in sample.counts.buffers.items()
            if traffic.written and place.startswith("argument")
        ],
    )
