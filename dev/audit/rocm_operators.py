"""rocm_operators.py TARGET REPORT: run vLLM's Python against the operators that a real ROCm build registers.

The rehearsal starts this with that build's Python. vLLM's compiler passes are imported, and each model of the Triton
audit takes a step with no weights. An operator that the build lacks is missing here as it would be on a card.
"""

import importlib
import importlib.util
import json
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from dev.audit.shapes import MODELS
from dev.fake_gpu import batches
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.operators import has_kernel

STEPS = ([(64, 1)], [(64, 1), (0, 127)])
MODULES = ("vllm._C", "vllm._C_stable_libtorch", "vllm._moe_C_stable_libtorch", "vllm._rocm_C")


def compiler_passes() -> None:
    """They name operators as they are imported."""
    importlib.import_module("vllm.compilation.backends")
    importlib.import_module("vllm.compilation.passes.pass_manager")


def gguf_operators() -> list[str]:
    """Those of the GGUF plugin's that we call."""
    (adapter := importlib.import_module("vllm_gfx_kernels.gguf.adapter.plugin")).operators()
    text = Path(str(adapter.__file__)).read_text()
    return [f"_C_gguf::{name}" for name in re.findall(r"operators\(\)\.(\w+)", text)]


def run_model(gpu: FakeGpu, config: dict[str, Any]) -> None:
    with batches.load(gpu, config) as model:
        for step in STEPS:
            model.step([batches.Request(*request) for request in step])


def main(target: str) -> dict[str, list[str]]:
    gpu = FakeGpu(target).take_over()
    for name in filter(importlib.util.find_spec, MODULES):
        importlib.import_module(name)
    compiler_passes()
    failures = []
    for name, config in MODELS.items():
        try:
            run_model(gpu, config)
        except Exception:
            failures.append(f"{name}: {traceback.format_exc()}")
    called = [*gguf_operators(), *(name for name in gpu.tensors.operators if name[0] == "_")]
    usable = [name for name in torch._C._dispatch_get_all_op_names() if name[0] == "_" and has_kernel(name)]
    return {"usable": usable, "called": called, "failures": failures}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(sys.argv[1])))
