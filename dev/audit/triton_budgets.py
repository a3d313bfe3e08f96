"""The recorded spill budgets of the kernels that are compiled at run time, by Triton or FlyDSL."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dev.setup.workspace import ROOT
from vllm_gfx import codeobject

BUDGETS = ROOT / "dev/audit/triton_budgets.json"
"""Spilled VGPRs by target, case and kernel: the most of any variant."""
RECORD = "VLLM_GFX_RECORD"


@dataclass(frozen=True)
class Usage:
    """What one variant of a kernel takes."""

    kernel: str
    spills: int
    lds_bytes: int


def usage(image: bytes, launch_lds_bytes: int = 0) -> Usage:
    [kernel] = codeobject.parse(image).kernels
    return Usage(kernel.name, kernel.vgpr_spills, kernel.lds_bytes + launch_lds_bytes)


def worst_spills(variants: Iterable[Usage]) -> dict[str, int]:
    return {each.kernel: each.spills for each in sorted(variants, key=lambda each: each.spills)}


def breaches(spills: Mapping[str, int], budget: Mapping[str, int]) -> list[str]:
    """A kernel that appears or disappears counts too, or a budget could be kept by compiling nothing."""
    return [
        *(f"{name} is no longer launched" for name in budget if name not in spills),
        *(f"{name} has no budget, and spills {n} VGPRs" for name, n in spills.items() if name not in budget),
        *(
            f"{name} spills {n} VGPRs, and its budget is {budget[name]}"
            for name, n in spills.items()
            if n > budget.get(name, n)
        ),
    ]


def check(target: str, case: str, variants: Iterable[Usage]) -> None:
    """Fail if the case breaks its budget. With VLLM_GFX_RECORD=1, make its spills the budget instead."""
    spills, budgets = worst_spills(variants), json.loads(BUDGETS.read_text())
    if os.environ.get(RECORD) == "1":
        budgets.setdefault(target, {})[case] = spills
        BUDGETS.write_text(json.dumps(budgets, indent=2, sort_keys=True) + "\n")
    elif found := breaches(spills, budgets.get(target, {}).get(case, {})):
        raise AssertionError(
            "\n".join([f"{case} on {target}:", *found, f"To accept this, run with {RECORD}=1."])
        )
