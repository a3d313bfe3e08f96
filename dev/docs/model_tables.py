"""The docs' tables that come from the table of models."""

from collections.abc import Iterator, Sequence

from dev.audit.triton_budgets import BUDGETS
from vllm_gfx import models as table

Rows = Iterator[Sequence[str]]


def spills() -> Rows:
    yield "kernel", "targets", "most registers", "why it stays"
    for kernel, budget in BUDGETS["models"].items():
        yield f"`{kernel}`", ", ".join(budget["targets"]), str(budget["most"]), budget["why"]


def parsers() -> Rows:
    yield "family", "`--tool-call-parser`", "`--reasoning-parser`"
    for family in table.table().values():
        if family.tool_parser:
            yield (
                family.name,
                *(f"`{each}`" if each else "" for each in (family.tool_parser, family.reasoning_parser)),
            )
