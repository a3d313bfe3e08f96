"""The spill budgets of the HIP kernels."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from dev.audit.triton_budgets import BUDGETS
from dev.setup import amd_llvm, hip
from vllm_gfx.codeobject import Kernel

# Another compiler allocates registers differently. It may spill this multiple of a budget, and this many more.
SLACK_FACTOR, SLACK_WORST, SLACK_TOTAL = 2, 64, 256
SLACK_OURS = 16


@dataclass(frozen=True)
class Spills:
    """A function's spilled VGPRs: in its worst variant, and in all of them together."""

    worst: int = 0
    total: int = 0


@dataclass(frozen=True)
class Budget:
    """What one compiler spilled for one target. A function that is not named spilled nothing."""

    compiler: str
    spills: Mapping[str, Spills]


def compiler() -> str:
    """Such as "Debian clang version 21.1.8, HIP 6.4": no package revision, which does not change the code."""
    release = re.sub(r" \(.*", "", hip.compiler_version())
    return "{}, HIP {}.{}".format(release, *hip.hip_version())


def leeway() -> float:
    """The factor by which a count may miss its bound. Another compiler's counts differ a little."""
    return 1 if compiler() == BUDGETS["hip_compiler"] and not os.environ.get(amd_llvm.SWITCH) else 1.15


def spilling(kernels: Iterable[Kernel]) -> list[str]:
    """Of our own kernels, which spill nothing, those that do. Another compiler may spill a few registers."""
    most = 0 if leeway() == 1 else SLACK_OURS
    return [each.name for each in kernels if each.vgpr_spills > most or each.scratch_bytes > 8 * most]


def measure(kernels: Iterable[Kernel]) -> Budget:
    counts = defaultdict(list)
    for kernel in kernels:
        if kernel.vgpr_spills:
            counts[kernel.function].append(kernel.vgpr_spills)
    return Budget(compiler(), {name: Spills(max(each), sum(each)) for name, each in counts.items()})


def breaches(found: Budget, budget: Budget) -> Iterator[str]:
    for name, spills in sorted(found.spills.items()):
        allowed = budget.spills.get(name, Spills())
        if found.compiler != budget.compiler:
            allowed = Spills(
                SLACK_FACTOR * allowed.worst + SLACK_WORST, SLACK_FACTOR * allowed.total + SLACK_TOTAL
            )
        if spills.worst > allowed.worst:
            yield f"{name} spills {spills.worst} VGPRs in its worst variant; {allowed.worst} are allowed"
        elif spills.total > allowed.total:
            yield f"{name} spills {spills.total} VGPRs over all variants; {allowed.total} are allowed"


def allowed_for(target: str) -> Budget:
    spills = {name: Spills(*each[target]) for name, each in BUDGETS["hip"].items() if target in each}
    return Budget(BUDGETS["hip_compiler"], spills)
