"""The sections of docs/performance.md that scripts/counts writes, and whether each is stale.

Counting takes many minutes. So a section records a hash of the files that it rests on, and CI compares that.
"""

import importlib.metadata
import re

from dev.docs.levels import files
from dev.setup.workspace import PINS, ROOT, digest

PAGE = ROOT / "docs/performance.md"
KERNELS = "kernels/vllm_gfx_kernels"
DOT, QUANTISED = (
    (f"{KERNELS}/*.h", f"{KERNELS}/dot_gemm/*.hip"),
    (f"{KERNELS}/*.h", f"{KERNELS}/quantized/*.h*"),
)
ATTENTION = (f"{KERNELS}/attention/[kl]*.py",)
ADAPTERS = ("*/adapter", *(f"*/adapter/{each}" for each in ("at_load", "decode", "experts", "linear")))
LAUNCHERS = tuple(
    f"{KERNELS}/{each}.py" for each in ("*/launch", "*/mixture", "*/rounding", *ADAPTERS, "tiles/__init__")
)
RESTS_ON = {
    "step": (*LAUNCHERS, *ATTENTION, *DOT, *QUANTISED, "dev/counts/step/*.py"),
    "peer": (*DOT, *QUANTISED, *ATTENTION, "dev/counts/peer.py", "dev/counts/llama_cpp"),
    "gemm": (*DOT, "dev/counts/gemm.py"),
    "attention": (*ATTENTION, "dev/counts/attention.py"),
    "int4_dense": (*QUANTISED, "dev/counts/int4_dense.py"),
    "int4_moe": (*QUANTISED, "dev/counts/int4_moe.py"),
}
"""Glob patterns, by the module of dev.counts that makes the section. The versions of vLLM and Triton are added."""
SECTION = re.compile(r"^<!-- counts: (\w+) (\w+) -->\n.*?^<!-- end -->\n", re.MULTILINE | re.DOTALL)


def current_hash(name: str) -> str:
    return digest(PINS["vllm"]["version"], importlib.metadata.version("triton"), *files(RESTS_ON[name]))


def stale(page: str) -> list[str]:
    """The sections that the page lacks, or that were counted from other files than today's."""
    recorded = dict(SECTION.findall(page))
    return [name for name in RESTS_ON if recorded.get(name) != current_hash(name)]


def renewed(page: str, name: str, counted_from: str, text: str) -> str:
    new = f"<!-- counts: {name} {counted_from} -->\n{text.strip()}\n<!-- end -->\n"
    return SECTION.sub(lambda old: new if old[1] == name else old[0], page)
