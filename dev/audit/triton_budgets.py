"""The spill budgets of the kernels that are compiled at run time, by Triton or FlyDSL."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass

from dev.setup.workspace import ROOT
from vllm_gfx import codeobject

BUDGETS = tomllib.loads((ROOT / "dev/audit/budgets.toml").read_text())


@dataclass(frozen=True)
class Usage:
    """What one variant of a kernel takes."""

    kernel: str
    spills: int
    lds_bytes: int


def usage(image: bytes, launch_lds_bytes: int = 0) -> Usage:
    [kernel] = codeobject.parse(image).kernels
    return Usage(kernel.name, kernel.vgpr_spills, kernel.lds_bytes + launch_lds_bytes)


def breaches(target: str, case: str, variants: Iterable[Usage]) -> list[str]:
    budgets = {kernel: most.get(target, 0) for kernel, most in BUDGETS["triton"].get(case, {}).items()}
    return [
        f"{each.kernel} spills {each.spills} VGPRs, and budgets.toml allows {budgets.get(each.kernel, 0)}"
        for each in variants
        if each.spills > budgets.get(each.kernel, 0)
    ]
