"""An audit as tables and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from vllm_gfx.codeobject import instructions
from vllm_gfx.codeobject.report import Entry, Report

FIGURES = {"VGPRs": "vgprs", "SGPRs": "sgprs", "spilled": "vgpr_spills", "LDS": "lds_bytes"}


def as_json(report: Report) -> dict[str, Any]:
    kernels = [
        {
            "file": entry.file,
            "target": entry.target,
            **asdict(entry.kernel),
            "instructions": entry.instructions,
        }
        for entry in report.entries
    ]
    return {"kernels": kernels, "findings": [finding.json() for finding in report.findings]}


def row(label: str, entries: Sequence[Entry]) -> list[Text]:
    """The counts of some kernels, and the largest figures of the real ones."""
    real = [entry.kernel for entry in entries if not entry.kernel.stub]
    figures = [max((getattr(kernel, name) for kernel in real), default="") for name in FIGURES.values()]
    kinds = {instructions.kind(mnemonic) for entry in entries for mnemonic in entry.instructions or ()}
    uses = " ".join(kind for kind in instructions.KINDS if kind in kinds)
    unknown = any(entry.instructions is None for entry in entries)
    cells = [label, len(real), len(entries) - len(real), *figures, "?" if unknown else uses]
    return [Text(str(cell), style="" if real else "yellow") for cell in cells]


def as_text(report: Report, *, each_kernel: bool) -> Iterator[RenderableType]:
    """A table for each target, whose rows are kernels or else functions, and then the findings."""

    def label(entry: Entry) -> str:
        return entry.kernel.name if each_kernel else entry.kernel.function

    ordered = sorted(report.entries, key=lambda entry: (entry.target, label(entry)))
    for target, entries in groupby(ordered, key=lambda entry: entry.target):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
        table.add_column(Text(target), overflow="fold")
        for heading in ("real", "stubs", *FIGURES):
            table.add_column(heading, justify="right", no_wrap=True)
        table.add_column("uses", no_wrap=True)
        for name, group in groupby(entries, key=label):
            table.add_row(*row(name, list(group)))
        yield from (table, "")
    for finding in report.findings:
        yield Text(f"{finding.severity}: {finding.message}", overflow="ignore", no_wrap=True)
