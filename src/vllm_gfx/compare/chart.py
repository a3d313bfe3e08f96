"""A comparison as an SVG chart: a bar for each change, and a line for the range of its noise."""

from collections.abc import Iterator
from html import escape

from vllm_gfx.bench.table import printable
from vllm_gfx.compare.noise import Change
from vllm_gfx.compare.verdict import Comparison

PANEL, REACH, ROW, TOP, LETTER = 320, 140, 44, 44, 8
COLOURS = {"worse": "#d1242f", "better": "#1a7f37", "same": "#8c959f", "cannot tell": "#d4a72c"}
LEGEND = "B against A. The line is the range of the noise. Red: worse, green: better, amber: cannot tell."


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(printable(words))}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}" stroke="{colour}" stroke-width="{width}"/>'


def panel(title: str, middle: int, changes: list[Change | None]) -> Iterator[str]:
    extent = max([5, *(1.5 * abs(each.percent) for each in changes if each)])

    def x(percent: float) -> float:
        return middle + REACH * max(-1, min(1, percent / extent))

    yield text(middle, TOP - 20, title)
    yield line(middle, TOP - 8, middle, TOP + ROW * len(changes), "#d0d7de", 1)
    for index, each in enumerate(changes):
        y = TOP + ROW * index + 26
        if not each:
            yield text(middle, y, "not compared")
            continue
        yield text(middle, y - 12, f"{each.a:.1f} → {each.b:.1f} ({each.percent:+.1f}%)")
        yield line(middle, y, x(each.percent), y, COLOURS[each.verdict], 14)
        if each.low_percent is not None and each.high_percent is not None:
            yield line(x(each.low_percent), y, x(each.high_percent), y, "#1f2328", 1)


def svg(comparison: Comparison) -> str:
    rows = comparison.rows
    labels = [f"{row.name}: {row.status}" for row in rows]
    left = LETTER * max(map(len, labels)) + 20
    width, height = left + 2 * PANEL, TOP + ROW * len(rows) + 36
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(text(10, TOP + ROW * index + 24, label, "start") for index, label in enumerate(labels)),
        *panel("TTFT, ms (lower is better)", left + PANEL // 2, [row.ttft for row in rows]),
        *panel("Decode, tokens/s (higher is better)", left + 3 * PANEL // 2, [row.decode for row in rows]),
        text(10, height - 12, LEGEND, "start"),
        "</svg>\n",
    ]
    return "\n".join(parts)
