"""Whether two sets of timings differ by more than they vary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

Verdict = Literal["worse", "better", "same", "cannot tell"]
SAME_WITHIN = 3
"""Timings are the same only if the noise hides no change of more than this many thresholds."""


@dataclass(frozen=True)
class Change:
    a: float
    b: float
    percent: float
    low_percent: float | None
    high_percent: float | None
    """The range in which the true change lies, or None if the noise is unknown."""
    verdict: Verdict


def t_tail(t: float, freedom: int) -> float:
    """The chance that Student's t exceeds `t`, by the finite series that whole degrees of freedom have."""
    angle, odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    term, series = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    within = math.sin(angle) * series
    return (1 - ((angle + within) * 2 / math.pi if odd else within)) / 2


def t_limit(chance: float, freedom: int) -> float:
    """The value that Student's t exceeds with this chance."""
    low, high = 0.0, 1e9
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, freedom) > chance else (low, middle)
    return high


def percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 50))


def change(
    a: Sequence[float], b: Sequence[float], *, higher_is_better: bool, threshold: float, false_alarm: float
) -> Change:
    """A pooled t-test on logarithms. A change counts outside the noise and above `threshold` percent."""
    logs = [[math.log(value) for value in side] for side in (a, b)]
    before, after = means = [fmean(side) for side in logs]
    shift, freedom = after - before, len(a) + len(b) - 2
    if not freedom:
        return Change(math.exp(before), math.exp(after), percent(shift), None, None, "cannot tell")
    variance = (
        sum((value - mean) ** 2 for side, mean in zip(logs, means, strict=True) for value in side) / freedom
    )
    margin = t_limit(false_alarm, freedom) * math.sqrt(variance * (1 / len(a) + 1 / len(b)))
    low, high = percent(shift - margin), percent(shift + margin)
    verdict: Verdict
    if abs(shift) > margin and abs(percent(shift)) > threshold:
        verdict = "better" if (shift > 0) == higher_is_better else "worse"
    else:
        verdict = "same" if max(-low, high) <= SAME_WITHIN * threshold else "cannot tell"
    return Change(math.exp(before), math.exp(after), percent(shift), low, high, verdict)
