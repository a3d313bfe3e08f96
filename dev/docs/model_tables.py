"""The docs' tables that come from the table of models."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vllm_gfx import models as table
from vllm_gfx.models import cells
from vllm_gfx.models.cells import Cell
from vllm_gfx.models.formats import FORMATS
from vllm_gfx_hardware import targets

Rows = Iterator[Sequence[str]]
KINDS: tuple[cells.Support, ...] = ("tuned", "stock", "slow", "refused", "unknown")
ALSO = {cells.TENSOR_PARALLEL: "two GPUs", cells.MTP: "MTP"}


def rows() -> Iterator[list[Cell]]:
    """The cells of a model on all the targets where they say the same."""
    for family in table.table().values():
        for name, keys in family.models.items():
            alike: dict[object, list[Cell]] = {}
            for target in targets.gpu_targets():
                row = [cells.cell(target, name, key) for key in keys]
                alike.setdefault((*(cell.support for cell in row), evidence(row)[0]), []).extend(row)
            yield from alike.values()


def listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def evidence(row: Sequence[Cell]) -> tuple[str, str]:
    facts: list[Any] = [cell.evidence for cell in row if cell.runs]
    ran = [
        step
        for each in facts
        for step in (each["dtype"], *each["steps"], *map(ALSO.__getitem__, each["also with"]))
    ]
    spills = [int(entry.split()[1]) for each in facts for entry in each["spills"]]
    return listed(ran), str(max(spills, default=0)) if facts else ""


def models() -> Rows:
    yield "model", "targets", *KINDS, "what ran", "spills"
    for row in rows():
        kinds = (listed(FORMATS[cell.format] for cell in row if cell.support == kind) for kind in KINDS)
        yield row[0].model, listed(cell.target for cell in row), *kinds, *evidence(row)


def model_counts() -> Rows:
    yield "target", *KINDS
    counts = Counter((cell.target, cell.support) for row in rows() for cell in row)
    for target in targets.gpu_targets():
        yield target, *(str(counts[target, kind]) for kind in KINDS)


def model_reasons() -> Rows:
    yield "model", "format", "targets", "why it is slow or refused"
    reasons: dict[tuple[str, str, str], set[str]] = {}
    for cell in (cell for row in rows() for cell in row):
        limits = (f"with {ALSO[flag]}: {why}" for flag, why in cell.limits.items())
        for reason in filter(None, (cell.reason, *limits)):
            reasons.setdefault((cell.model, FORMATS[cell.format], reason), set()).add(cell.target)
    every = list(targets.gpu_targets())
    for (model, form, why), found in reasons.items():
        yield model, form, "all" if found == set(every) else listed(sorted(found, key=every.index)), why


def parsers() -> Rows:
    yield "family", "`--tool-call-parser`", "`--reasoning-parser`"
    for family in table.table().values():
        if family.tool_parser:
            yield (
                family.name,
                *(f"`{each}`" if each else "" for each in (family.tool_parser, family.reasoning_parser)),
            )
