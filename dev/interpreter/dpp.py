"""Data-parallel primitives: each lane takes its first source from another lane. A row is 16 lanes."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dev.interpreter.faults import Unsupported
from dev.interpreter.lockstep import LANE, Array, Lanes
from dev.interpreter.operands import Operands
from dev.interpreter.wave import Wave

NO_LANE = -1
ROW_START, IN_ROW = LANE & ~15, LANE & 15


def row_shift(by: int) -> Array:
    return np.where((IN_ROW + by >= 0) & (IN_ROW + by < 16), LANE + by, NO_LANE)


def row_broadcast(last: int) -> Array:
    """15 gives each row the last lane of the row before. 31 gives lane 31 to the upper two rows."""
    return np.where(last < LANE, ROW_START - 1 if last == 15 else 31, NO_LANE)


# For each control, the lane that each lane reads, given the control's value.
CONTROLS: dict[str, Callable[..., Array]] = {
    "quad_perm": lambda order: LANE & ~3 | np.tile(order, 16),
    "row_shl": row_shift,
    "row_shr": lambda by: row_shift(-by),
    "row_ror": lambda by: ROW_START | (LANE - by) & 15,
    "wave_shl": lambda by: np.where(LANE + by < 64, LANE + by, NO_LANE),
    "wave_shr": lambda by: np.maximum(LANE - by, NO_LANE),
    "wave_rol": lambda by: (LANE + by) & 63,
    "wave_ror": lambda by: (LANE - by) & 63,
    "row_mirror": lambda _: LANE ^ 15,
    "row_half_mirror": lambda _: LANE ^ 7,
    "row_bcast": row_broadcast,
    "row_share": lambda lane: ROW_START | lane,
    "row_newbcast": lambda lane: ROW_START | lane,
    "row_xmask": lambda mask: LANE ^ mask,
    "dpp8": lambda order: LANE & ~7 | np.tile(order, 8),
}


@dataclass(frozen=True)
class Shuffle:
    sources: Array
    unmasked: Array
    zero_fills: bool
    reads_disabled: bool

    def has_source(self, wave: Wave) -> Array:
        """A lane that is out of range, or as a rule one that EXEC disables, is no source."""
        enabled = wave.enabled.on.take(self.sources, axis=1) | self.reads_disabled
        found: Array = (self.sources != NO_LANE) & enabled
        return found

    def read(self, wave: Wave, values: Array) -> Array:
        moved: Array = values.take(self.sources, axis=1) * self.has_source(wave)
        return moved

    def written(self, wave: Wave) -> Lanes:
        return wave.enabled & (self.unmasked if self.zero_fills else self.unmasked & self.has_source(wave))


def shuffle(operands: Operands) -> Shuffle:
    control = next((name for name in CONTROLS if name in operands.modifiers), None)
    if control is None:
        raise Unsupported("unknown DPP control")
    sources = CONTROLS[control](json.loads(operands.modifiers.pop(control) or "0"))
    rows, banks = operands.number("row_mask", 15), operands.number("bank_mask", 15)
    unmasked, lanes = (rows >> LANE // 16) & (banks >> IN_ROW // 4) & 1 == 1, operands.chip.lanes
    zero_fills = operands.flag("bound_ctrl") or control == "dpp8"
    return Shuffle(sources[:lanes], unmasked[:lanes], zero_fills, operands.flag("fi"))
