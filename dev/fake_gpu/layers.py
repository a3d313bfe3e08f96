"""Runs single layers of vLLM on CPU tensors, with their kernels interpreted."""

import importlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.interpreted import Interpreted, Tally
from dev.fake_gpu.tensors import buffer
from dev.interpreter.memory import Array
from vllm_gfx_card.quantized_models import vllm

REACHABLE: list[torch.Tensor] = []
"""Tensors that a kernel finds through a table of addresses, as it does an adapter's."""


class ForLayers(Interpreted):
    """Dynamo cannot trace the mode that passes CPU tensors off as a GPU's, so here vLLM dispatches on the CPU."""

    def install_kernels(self) -> None:
        super().install_kernels()
        vllm("utils.torch_utils").PIN_MEMORY = False
        type(vllm("platforms").current_platform).dispatch_key = "CPU"

    def reachable(self) -> list[Array]:
        return [buffer(each) for each in REACHABLE]

    @contextmanager
    def running(self) -> Iterator[None]:
        with triton_offline.listen(self.launched), torch.inference_mode():
            yield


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
        with ForLayers(target, Tally(), ran.append).take_over(env).running():
            for name, case in cases.items():
                ran.clear()
                try:
                    results[name] = case(ran)
                except Exception:
                    results[name] = traceback.format_exc()
        return results

    return rocm_platform.forked(run)
