"""Results as tables, for a terminal or for Markdown. A cell is always plain text."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vllm_gfx import markdown, redaction
from vllm_gfx.bench.results import Case, Results, Score, Speed

NOTHING = "-"
STYLES = {"passed": "green", "better": "green", "failed": "red", "regression": "red", "not run": "red"}

Reading = Callable[[Speed], float | None]


def values(case: Case | None, read: Reading) -> list[float]:
    found = (read(run.speed) for run in (case.runs if case else []) if run.speed)
    return [value for value in found if value]


def mean(case: Case | None, read: Reading, digits: int = 1) -> str:
    return f"{geometric_mean(found):.{digits}f}" if (found := values(case, read)) else NOTHING


def acceptance(case: Case | None) -> str:
    return mean(case, lambda speed: speed.acceptance_length, digits=2)


def tokens(case: Case | None) -> str:
    speeds = [run.speed for run in (case.runs if case else []) if run.speed]
    return ", ".join(sorted({f"{each.input_tokens}/{each.output_tokens}" for each in speeds})) or NOTHING


def score(case: Case | None) -> Score | None:
    return next((run.accuracy for run in (case.runs if case else []) if run.accuracy), None)


def accuracy(case: Case | None) -> str:
    if not (found := score(case)):
        return NOTHING
    return f"{found.value:.3f}" + ("" if found.stderr is None else f" ± {found.stderr:.3f}")


def rows(results: Results) -> list[list[str]]:
    """The heading, then a row for each case."""
    heading = ["case", "status", "runs", "TTFT ms", "decode tok/s", "tokens in/out", "acceptance", "accuracy"]
    return [heading] + [
        [
            case.name,
            "failed" if case.error is not None else "passed" if case.runs else "not run",
            str(len(case.runs)),
            mean(case, lambda speed: speed.ttft_ms),
            mean(case, lambda speed: speed.decode_tokens_per_s),
            *(cell(case) for cell in (tokens, acceptance, accuracy)),
        ]
        for case in results.cases
    ]


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in redaction.text(text))


def show(table: Sequence[Sequence[str]], notes: Sequence[str]) -> None:
    """The second column is a status. No cell is cut short: a narrow terminal wraps the lines."""
    grid = Table(*table[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in table[1:]:
        cells = [Text(printable(cell)) for cell in row]
        cells[1].stylize(STYLES.get(row[1], ""))
        grid.add_row(*cells)
    console = Console(width=10_000)
    console.print(grid)
    for note in notes:
        console.print(Text(printable(note)))


def as_markdown(table: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    listed = "\n".join(f"- {markdown.plain(printable(note))}" for note in notes)
    return markdown.joined(markdown.table(table[0], table[1:]), listed)
