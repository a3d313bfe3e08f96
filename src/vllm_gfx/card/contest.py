"""When one timing beats another, and which of a setting's candidates is kept."""

import statistics
from collections.abc import Callable, Mapping, Sequence

MARGIN = 1.03
OVERTURNING = 1.10
"""What it takes to undo an earlier run's verdict, so that a near tie does not change sides from run to run."""
ROUNDS = 3

Times = Sequence[float]


def beats(times: Times, other: Times, margin: float = MARGIN) -> bool:
    """Its worst turn must beat the other's best by the margin."""
    return max(times) * margin < min(other)


def winner(
    holder: str, rivals: Sequence[str], time: Callable[[str], float], margin: float = MARGIN
) -> tuple[str, float]:
    """With how many times as fast as the holder it is.

    The fastest rival may only have been lucky, so it is timed anew, in turns with the holder.
    """
    if not rivals:
        return holder, 1
    best = min(rivals, key=time) if rivals[1:] else rivals[0]
    theirs, held = zip(*((time(best), time(holder)) for _ in range(ROUNDS)), strict=True)
    if not beats(theirs, held, margin):
        return holder, 1
    return best, statistics.median(held) / statistics.median(theirs)


def is_better(steps: Mapping[str, Times], other: Mapping[str, Times], margin: float = MARGIN) -> bool:
    """For a switch, which holds for every step: it must win one kind of step, and lose none."""
    return (
        steps.keys() == other.keys()
        and any(beats(steps[name], other[name], margin) for name in steps)
        and all(statistics.median(steps[name]) <= statistics.median(other[name]) * MARGIN for name in steps)
    )
