"""The audit of one target's HIP kernels: what is compiled, and which stubs Python dispatch can reach."""

import filecmp
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dev.audit import hip_dispatch
from dev.setup import hip_build
from dev.setup.series import Patch
from dev.setup.source import sdist
from vllm_gfx import codeobject
from vllm_gfx.codeobject import Kernel
from vllm_gfx_hardware import targets

PAGED_ATTENTION, SKINNY_GEMMS = "csrc/rocm/attention.cu", "csrc/rocm/skinny_gemms.cu"
ATTENTION_SOURCES = (PAGED_ATTENTION, "csrc/attention/merge_attn_states.cu", "csrc/cache_kernels.cu")
FP8_MATRIX = "MFMAType1"  # How MFMAType::Fp8 is mangled.
# Whole, these are too slow. Where no patch has changed one, the launches that match are left out: no guard
# depends on their parameters. What stays has the largest batch or head ratio, and no ALiBi.
LEFT_OUT = {
    PAGED_ATTENTION: r"LAUNCH_CUSTOM_ATTENTION_MFMA(4\([123]\)|16\((?!16)\d+\));"
    r"|CALL_CUSTOM_LAUNCHER\([^;]*true, MFMA_TYPE\);",
    SKINNY_GEMMS: r"WVSPLIT_TILE\(sYT, [1-4]\)",
    "csrc/rocm/skinny_gemms_int4.cu": r"WVSPLIT_INT4G_TILE\(sYT, [1-4], _HAS_ZP\)",
}


@dataclass(frozen=True)
class Launch:
    """Kernels that an operator's host code launches: those of a source whose mangled names match."""

    operator: str
    source: str
    pattern: str = ""
    wave: int | None = None
    """Set where the host code launches them only on chips of this wave size."""


LAUNCHES = (
    Launch("LLMM1", SKINNY_GEMMS, "LLGemm1_kernel"),
    Launch("wvSplitK", SKINNY_GEMMS, "wvSplitK_hf_"),
    Launch("wvSplitKrc", SKINNY_GEMMS, "wvSplitKrc_"),
    Launch("wvSplitKQ", SKINNY_GEMMS, "wvSplitKQ_"),
    Launch("wvSplitK_int4_g", "csrc/rocm/skinny_gemms_int4.cu"),
    Launch("gptq_gemm_rdna3", "csrc/rocm/q_gemm_rdna3.cu"),
    Launch("gptq_gemm_rdna3", "csrc/rocm/q_gemm_rdna3_wmma.cu"),
    Launch("gptq_gemm_rdna3_wmma", "csrc/rocm/q_gemm_rdna3_wmma.cu"),
    Launch("moe_gptq_gemm_rdna3", "csrc/rocm/moe_q_gemm_rdna3.cu"),
    Launch("paged_attention", PAGED_ATTENTION, f"_reduce_kernel|_mfma16_kernel(?!.*{FP8_MATRIX})"),
    Launch("paged_attention", PAGED_ATTENTION, "_mfma4_kernel", wave=64),
    Launch("paged_attention/fp8", PAGED_ATTENTION, FP8_MATRIX),
)


def launches(tree: Path) -> list[Launch]:
    """LAUNCHES, and for an operator that a source registers for itself, all the kernels of that source."""
    own = [
        Launch(operator, str(file.relative_to(tree)))
        for file in sorted(tree.glob("csrc/rocm/*.cu"))
        for operator in hip_dispatch.defined_in(file)
    ]
    return [*LAUNCHES, *own]


def touched_files(patches: Iterable[Patch]) -> set[str]:
    return {name for patch in patches for name in patch.touched}


def inputs(tree: Path, source: str) -> set[str]:
    """A source and the headers of the tree that it includes, under any condition."""
    found, waiting = set(), [tree / source]
    while waiting:
        path = waiting.pop().resolve()
        if path.is_file() and path not in found:
            found.add(path)
            for name in re.findall(r'#\s*include\s*["<](.+?)[">]', path.read_text()):
                waiting += [path.parent / name, tree / "csrc" / name]
    return {str(path.relative_to(tree.resolve())) for path in found}


def sources(tree: Path, patches: Iterable[Patch], reached: Collection[str]) -> list[str]:
    """The attention sources, those that the patches touch, and those that dispatch reaches."""
    touched = touched_files(patches)
    changed = [name for name in hip_build.configure(tree).sources if touched & inputs(tree, name)]
    launched = [launch.source for launch in launches(tree) if launch.operator in reached]
    return sorted({*ATTENTION_SOURCES, *changed, *launched})


@cache
def kernels(tree: Path, target: str, source: str) -> tuple[Kernel, ...]:
    build = hip_build.configure(tree)
    if source in LEFT_OUT and filecmp.cmp(tree / source, sdist() / source, shallow=False):
        build = build.without(source, LEFT_OUT[source])
    (code,) = codeobject.read(build.code_object(source, target))
    return code.kernels


def stubs_among(found: Collection[Kernel]) -> list[str]:
    """vLLM compiles with NDEBUG, so an assertion that is left marks a path that was never written."""
    total = Counter(kernel.function for kernel in found)
    stubs = Counter(kernel.function for kernel in found if kernel.stub or kernel.asserts)
    return [f"{name} ({count} of {total[name]} variants)" for name, count in sorted(stubs.items())]


def reachable_stubs(tree: Path, target: str, reached: Collection[str]) -> Iterator[str]:
    """A message for each function with stubs that one of these operators launches."""
    for operator in sorted(set(reached) - {launch.operator for launch in launches(tree)}):
        yield f"{operator} is reached, and LAUNCHES in {Path(__file__).name} does not say what it launches"
    for launch in launches(tree):
        if launch.operator in reached and launch.wave in (None, targets.table()[target].wave):
            in_source = kernels(tree, target, launch.source)
            launched = [kernel for kernel in in_source if re.search(launch.pattern, kernel.name)]
            if not launched:
                yield f"{launch.operator} is reached, and {launch.source} has none of its kernels"
            yield from (f"{launch.operator} reaches a stub: {text}" for text in stubs_among(launched))


def ungated_stubs(tree: Path, target: str, source: str) -> list[str]:
    """The stubs of a source that no entry of LAUNCHES accounts for. Any of them may be reached."""
    patterns = [launch.pattern for launch in LAUNCHES if launch.source == source]
    found = kernels(tree, target, source)
    return stubs_among([each for each in found if not any(re.search(text, each.name) for text in patterns)])
