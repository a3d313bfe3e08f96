"""The card that stands for each target. Change a figure only to fit a published measurement."""

from dataclasses import dataclass

from dev.interpreter.faults import Unsupported


@dataclass(frozen=True)
class Card:
    name: str
    compute_units: int
    ghz: float
    """The clock that it holds under load."""
    memory_gbps: float
    """What a kernel can reach, which is 83% to 92% of the datasheet's figure."""
    cache_gbps: float
    """Of the L2 cache."""
    memory_ns: float
    """The latency of a load that misses every cache."""
    gap_us: float
    """Between two launches of a graph."""


CARDS = {
    "gfx906": Card("MI50", 60, 1.6, 850, 1600, 400, 3.5),
    "gfx1030": Card("RX 6800 XT", 72, 2.2, 470, 2500, 350, 3.5),
    "gfx1100": Card("RX 7900 XTX", 96, 2.5, 860, 3500, 350, 3.5),
    "gfx1151": Card("Strix Halo", 40, 2.7, 225, 1400, 450, 2.5),
    "gfx1201": Card("R9700", 64, 2.7, 590, 3000, 350, 3.5),
}


def of(target: str) -> Card:
    if target not in CARDS:
        raise Unsupported(f"the time model has no card for {target}, only for {', '.join(CARDS)}")
    return CARDS[target]
