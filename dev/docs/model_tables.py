"""The docs' tables that come from the table of models."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from vllm_gfx import models as table
from vllm_gfx.models import cells
from vllm_gfx.models.cells import Cell
from vllm_gfx.models.formats import FORMATS
from vllm_gfx_hardware import targets

Rows = Iterator[Sequence[str]]
KINDS = ("tuned", "stock", "slow", "refused", "unknown")
ALSO = {cells.TENSOR_PARALLEL: "two GPUs", cells.MTP: "MTP"}


def rows() -> Iterator[list[Cell]]:
    """The cells of each model on each target where one has been checked."""
    for family in table.table().values():
        for name, keys in family.models.items():
            for target in targets.gpu_targets():
                row = [cells.cell(target, name, key) for key in keys]
                if any(cell.evidence for cell in row):
                    yield row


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
    yield "model", "target", *KINDS, "what ran", "spills"
    for row in rows():
        kinds = (listed(FORMATS[cell.format] for cell in row if cell.support == kind) for kind in KINDS)
        yield row[0].model, row[0].target, *kinds, *evidence(row)


def model_reasons() -> Rows:
    yield "model", "target", "formats", "why it is slow or refused"
    for row in rows():
        reasons: dict[str, list[str]] = {}
        for cell in row:
            limits = (f"with {ALSO[flag]}: {why}" for flag, why in cell.limits.items())
            for reason in filter(None, (cell.reason, *limits)):
                reasons.setdefault(reason, []).append(FORMATS[cell.format])
        yield from ((row[0].model, row[0].target, listed(names), why) for why, names in reasons.items())


def parsers() -> Rows:
    yield "family", "`--tool-call-parser`", "`--reasoning-parser`"
    for family in table.table().values():
        if family.tool_parser:
            yield (
                family.name,
                *(f"`{each}`" if each else "" for each in (family.tool_parser, family.reasoning_parser)),
            )
