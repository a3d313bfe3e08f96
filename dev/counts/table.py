"""One tuned path's rows, as a section of Markdown."""

from collections.abc import Iterable

from dev.counts.figures import Figures, Row
from vllm_gfx import markdown

# Each figure's heading and format.
COLUMNS = {
    "vector_per_kib": ("instructions per KiB", ".1f"),
    "spills": ("spills", "d"),
    "waves": ("occupancy", "g"),
    "bytes_ratio": ("bytes read", ".2f"),
}


def shown(figures: Figures | None, name: str) -> str:
    value = figures and getattr(figures, name)
    return "-" if value is None else format(value, COLUMNS[name][1])


def cells(row: Row) -> list[str]:
    return [
        row.case,
        row.target,
        *(f"{shown(row.stock, name)} → {shown(row.ours, name)}" for name in COLUMNS),
    ]


def section(note: str, rows: Iterable[Row]) -> str:
    header = ["case", "target", *(heading for heading, _ in COLUMNS.values())]
    return markdown.joined(note, markdown.table(header, map(cells, rows)))
