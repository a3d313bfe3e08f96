"""Memory that notes each access, and whose writes can be taken back."""

from dataclasses import dataclass, field

from dev.interpreter.lockstep import Array, Lanes
from dev.interpreter.memory import Region
from dev.interpreter.wave import Group

SPAN_GROUPS = 4  # Fewer workgroups than this do not show where an array's accesses end.


@dataclass(eq=False)
class Footprint:
    """What the sampled workgroups fetched of one array, or wrote to it."""

    size: int
    moved: float = 0
    """Bytes, in whole cache lines, each counted once for a workgroup."""
    low: float = float("inf")
    high: float = 0
    groups: set[Group] = field(default_factory=set)

    def through_memory(self, scale: float) -> float:
        """For the whole launch. What several workgroups share is taken to stay in a cache."""
        most, groups = float(self.size), len(self.groups)
        if groups >= SPAN_GROUPS:
            most = min(most, (self.high - self.low) * (1 if scale == 1 else groups / (groups - 2)))
        return min(most, self.moved * scale)


Access = tuple["Watched", Lanes, Array, int]


@dataclass
class Log:
    accesses: list[Access] = field(default_factory=list)
    """Those of the instruction that is running."""
    overwritten: list[tuple[Array, Array, Array]] = field(default_factory=list)

    def undo(self) -> None:
        while self.overwritten:
            items, places, before = self.overwritten.pop()
            items[places] = before


@dataclass(frozen=True, kw_only=True)
class Watched(Region):
    log: Log
    loaded: Footprint
    stored: Footprint

    def locate(self, lanes: Lanes, offsets: Array, size: int) -> tuple[Array, Array]:
        self.log.accesses.append((self, lanes, offsets, size))
        return super().locate(lanes, offsets, size)

    def locate_to_write(self, lanes: Lanes, offsets: Array, size: int) -> tuple[Array, Array]:
        items, places = super().locate_to_write(lanes, offsets, size)
        if self.starts is None:
            self.log.overwritten.append((items, places, items[places]))
        return items, places
