"""A verdict for each case, and what else a reader must know."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Literal

from vllm_gfx.bench import table
from vllm_gfx.bench.results import Case, Results, Score
from vllm_gfx.compare.noise import Change, Verdict, change

THRESHOLD = 3
"""The smallest change of speed that counts by default, in percent."""
FALSE_ALARM = 0.01
"""The most that noise may fail a whole table's timings, and again each accuracy."""

Status = Literal["regression", "failed", "not run", "no baseline", "cannot tell", "better", "same"]


@dataclass(frozen=True)
class Row:
    name: str
    a: Case | None
    b: Case | None
    ttft: Change | None
    decode: Change | None
    accuracy: Verdict | None

    @property
    def status(self) -> Status:
        if not self.b or not self.b.runs:
            return "not run"
        if self.b.error is not None:
            return "failed"
        if not self.ttft or not self.decode:
            return "no baseline"
        verdicts = {self.ttft.verdict, self.decode.verdict, self.accuracy}
        if "worse" in verdicts:
            return "regression"
        return "cannot tell" if "cannot tell" in verdicts else "better" if "better" in verdicts else "same"


@dataclass(frozen=True)
class Comparison:
    a: Results
    b: Results
    rows: list[Row]
    notes: list[str]

    @property
    def bad(self) -> list[Row]:
        return [row for row in self.rows if row.status in ("regression", "failed", "not run")]


def accuracy(a: Score | None, b: Score | None) -> Verdict | None:
    if not a and not b:
        return None
    if not a or not b or (a.task, a.metric, a.samples) != (b.task, b.metric, b.samples):
        return "cannot tell"
    if a.stderr is None or b.stderr is None:
        return "same" if a.value == b.value else "cannot tell"
    if abs(b.value - a.value) <= NormalDist().inv_cdf(1 - FALSE_ALARM) * math.hypot(a.stderr, b.stderr):
        return "same"
    return "better" if (b.value > a.value) == a.higher_is_better else "worse"


def judge(name: str, a: Case | None, b: Case | None, threshold: float, false_alarm: float) -> Row:
    def timing(read: table.Reading, higher_is_better: bool) -> Change | None:
        before, after = table.values(a, read), table.values(b, read)
        if not before or not after:
            return None
        return change(
            before, after, higher_is_better=higher_is_better, threshold=threshold, false_alarm=false_alarm
        )

    ttft, decode = (
        timing(lambda speed: speed.ttft_ms, False),
        timing(lambda speed: speed.decode_tokens_per_s, True),
    )
    return Row(name, a, b, ttft, decode, accuracy(table.score(a), table.score(b)))


def remarks(row: Row) -> Iterator[str]:
    for label, case in (("A", row.a), ("B", row.b)):
        if not case or not case.runs:
            yield f"{label} has no run of it."
        elif case.error is not None:
            yield f"{label} failed: {case.error}"
    if not (row.a and row.b and row.ttft and row.decode):
        return
    if row.ttft.low_percent is None:
        yield "one run a side cannot tell a change from noise; measure with --repeats 3."
    for what, timing in (("TTFT", row.ttft), ("decode", row.decode)):
        if timing.low_percent is not None and timing.verdict != "same":
            finding = "is too noisy to tell; more --repeats narrow the range"
            if timing.verdict != "cannot tell":
                finding = f"is {timing.verdict}"
            yield f"{what} {finding} ({timing.low_percent:+.1f}% to {timing.high_percent:+.1f}%)."
    if row.accuracy == "cannot tell":
        yield "the accuracies are not of the same task, metric and samples, or have no standard error."
    elif row.accuracy in ("worse", "better"):
        yield f"accuracy is {row.accuracy}, beyond its standard error."
    if table.tokens(row.a) != table.tokens(row.b):
        yield f"the token counts (in/out) differ: A {table.tokens(row.a)}, B {table.tokens(row.b)}."
    if keys := [
        key for key in row.a.settings | row.b.settings if row.a.settings.get(key) != row.b.settings.get(key)
    ]:
        yield f"the settings differ in {', '.join(keys)}."


def compare(a: Results, b: Results, threshold: float) -> Comparison:
    names = list(dict.fromkeys(case.name for case in [*a.cases, *b.cases]))
    rows = [
        judge(name, a.case(name), b.case(name), threshold, FALSE_ALARM / (2 * len(names))) for name in names
    ]
    ours, theirs = asdict(a.host), asdict(b.host)
    hosts = [f"{key} A {ours[key]}, B {theirs[key]}" for key in ours if ours[key] != theirs[key]]
    notes = [f"{row.name}: {remark}" for row in rows for remark in remarks(row)]
    return Comparison(a, b, rows, [f"The hosts differ: {'; '.join(hosts)}."] * bool(hosts) + notes)
