"""Runs single layers of vLLM on the fake GPU, with their kernels interpreted."""

import importlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.interpreted import Interpreted, Tally
from vllm_gfx_hardware import targets


def run_cases(
    target: str, cases: Mapping[str, Callable[[list[str]], Any]], env: Mapping[str, str] | None = None
) -> Any:
    """Each case's result, or its traceback, from one process: importing vLLM takes longer than most.

    A case is given a list, which gets the name of each kernel that runs.
    """
    for name in rocm_platform.SHARED_IMPORTS:
        importlib.import_module(name)

    def run() -> dict[str, Any]:
        results = {}
        ran: list[str] = []
        gpu, lds = Interpreted(target, Tally(), ran.append).take_over(env), targets.table()[target].lds_bytes
        vars(importlib.import_module("vllm._custom_ops")).update(
            get_max_shared_memory_per_block_device_attribute=lambda device: lds
        )
        with gpu.running(), torch.inference_mode():
            for name, case in cases.items():
                ran.clear()
                try:
                    results[name] = case(ran)
                except Exception:
                    results[name] = traceback.format_exc()
        return results

    return rocm_platform.forked(run)
