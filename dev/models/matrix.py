"""What is expected of each cell in the table of models, and the report of what was found."""

from collections.abc import Iterable, Sequence
from typing import Any

from dev.audit.triton_budgets import BUDGETS
from dev.setup.workspace import PINS
from vllm_gfx import markdown
from vllm_gfx.models import cells
from vllm_gfx.models.cells import Cell
from vllm_gfx_hardware import targets

SAME_CODE = {"gfx1103": "gfx1102", "gfx1201": "gfx1200"}
"""In each pair, one chip can run the other's code, and vLLM chooses the same kernels. So one stands for both."""
FACTS = ("dtype", "steps", "also with", "ours", "spills")
HEADINGS = ("target", "model", "format", "verdict", *FACTS, "faults")


def distinct(names: Sequence[str]) -> list[str]:
    return [name for name in targets.gpu_targets() if name in names and SAME_CODE.get(name) not in names]


def verdict(cell: Cell) -> str:
    limits = (f"; not with {flag}: {why}" for flag, why in cell.limits.items())
    return cell.support + (f": {cell.reason}" if cell.reason else "") + "".join(limits)


def allowed(kernel: str, target: str, model: str = "") -> int:
    general = BUDGETS["models"].get(kernel, {})
    budgets = general, general.get("in", {}).get(model, {})
    return max(int(each["most"]) if target in each.get("targets", ()) else 0 for each in budgets)


def faults(found: Cell) -> list[str]:
    """How a checked cell differs from verdicts.toml, and where it spills more than budgets.toml allows."""
    expected = verdict(cells.cell(found.target, found.model, found.format))
    result = [f"it is {verdict(found)!r}, not {expected!r}"] if verdict(found) != expected else []
    spills: Any = found.evidence.get("spills", ())
    for kernel, count in map(str.split, spills):
        if int(count) > (most := allowed(kernel, found.target, found.model)):
            result.append(f"{kernel} spills {count} registers, and {most} are allowed")
    return result


def heading() -> str:
    pairs = ", and ".join(f"{twin} for {name}" for name, twin in SAME_CODE.items())
    note = f"Where both are asked for, a target stands for another with the same code: {pairs}."
    return f"# Models on vLLM {PINS['vllm']['version']}\n\n{note}\n\n{markdown.table(HEADINGS, [])}\n"


def row(found: Cell, wrong: Iterable[str]) -> str:
    values = (found.evidence.get(key, "") for key in FACTS)
    facts = (", ".join(each) if isinstance(each, list) else str(each) for each in values)
    texts = [found.target, found.model, found.format, verdict(found), *facts, "; ".join(wrong)]
    return markdown.table(HEADINGS, [texts]).splitlines()[-1] + "\n"
