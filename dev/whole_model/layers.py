"""Lets a process that rocm_platform has set up run single layers of vLLM on CPU tensors.

Our operators and Triton's kernels run in the interpreter, and vLLM's other compiled operators in torch.
"""

import gc
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dev.fake_gpu import hip_host, rocm_platform, triton_launch, triton_offline
from dev.fake_gpu.tensors import buffer
from dev.setup import source
from dev.whole_model import operators
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_hardware import targets

REACHABLE: list[torch.Tensor] = []
"""Tensors that a kernel finds through a table of addresses, as it does an adapter's."""


@contextmanager
def interpreting(tree: Path, target: str) -> Iterator[list[str]]:
    """The names of the kernels that run inside the block."""
    ran: list[str] = []

    def tritons(launch: triton_offline.Launch) -> None:
        ran.append(launch.name)
        triton_launch.execute(launch, reachable=[buffer(each) for each in REACHABLE])

    hip_host.install(target, lambda call: ran.append(call.launch.function))
    operators.install(tree, "CPU", Counter())
    vars(torch.accelerator).update(
        empty_cache=lambda: None, max_memory_allocated=lambda: 0, current_device_index=lambda: 0
    )
    triton_offline.install(target)
    triton_offline.compile_only_what_runs()
    vllm("utils.torch_utils").PIN_MEMORY = False
    lds = targets.table()[target].lds_bytes
    vllm("_custom_ops").get_max_shared_memory_per_block_device_attribute = lambda device: lds
    type(vllm("platforms").current_platform).dispatch_key = "CPU"
    with triton_offline.capture(tritons), torch.inference_mode():
        yield ran


def run_cases(
    target: str, cases: Mapping[str, Callable[[list[str]], Any]], env: Mapping[str, str] | None = None
) -> Any:
    """Each case's result, or its traceback, from one process: importing vLLM takes longer than most."""
    tree = source.patched([target])

    def run() -> dict[str, Any]:
        results = {}
        vars(gc)["collect"] = lambda *_: 0  # The loader calls it twice a model, at half a second a time.
        with interpreting(tree, target) as ran:
            for name, case in cases.items():
                ran.clear()
                try:
                    results[name] = case(ran)
                except Exception:
                    results[name] = traceback.format_exc()
        return results

    return rocm_platform.run(tree, target, run, env=env)
