"""Lets Triton multiply two bfloat16 values on RDNA 2.

Triton 3.8 does that with a dot instruction on all of RDNA. RDNA 2 lacks it, and LLVM then ends the process. Through
Triton's hook for its compiler's stages, the instruction becomes a function of ours, which LLVM inlines.
"""

import re
from typing import Any

from vllm_gfx_hardware import targets

INTRINSIC, OURS = "@llvm.amdgcn.fdot2.bf16.bf16", "@gfx_dot2"
DEFINITION = f"""define internal bfloat {OURS}(<2 x bfloat> %a, <2 x bfloat> %b, bfloat %c) alwaysinline {{
  %wide_a = fpext <2 x bfloat> %a to <2 x float>
  %wide_b = fpext <2 x bfloat> %b to <2 x float>
  %wide_c = fpext bfloat %c to float
  %products = fmul <2 x float> %wide_a, %wide_b
  %sum = call float @llvm.vector.reduce.fadd.v2f32(float %wide_c, <2 x float> %products)
  %rounded = fptrunc float %sum to bfloat
  ret bfloat %rounded
}}"""


def without_the_instruction(code: str) -> str:
    return re.sub(f"(?m)^declare .*{re.escape(INTRINSIC)}.*", DEFINITION, code).replace(INTRINSIC, OURS)


def hook(_backend: object = None, stages: Any = None, *_: object) -> tuple[str, str]:
    """With no arguments, Triton asks what to add to the keys of its caches."""
    if stages is not None:
        lower = stages["llir"]
        stages["llir"] = lambda *given: without_the_instruction(lower(*given))
    return DEFINITION, OURS


def teach_triton(architecture: str) -> None:
    gpu = targets.facts(architecture)
    if gpu.wave == 32 and gpu.bf16 == "no":
        from triton import knobs

        knobs.runtime.add_stages_inspection_hook = hook
