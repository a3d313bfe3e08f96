"""Takes over a process, so that vLLM's engine starts in it as on a GPU of one target. It cannot be undone."""

import gc
import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from vllm_gfx.trial.fake_gpu import device, driver, operators, ranks, triton_driver
from vllm_gfx.trial.fake_gpu.hollow import Hollow
from vllm_gfx_hardware import targets


def sample(arguments: Mapping[str, Any]) -> None:
    """The results of skipped kernels that are filled in. With no token sampled, a request would never decode."""
    if (counts := arguments.get("num_sampled_ptr")) is not None:
        counts.fill_(1)
    if (places := arguments.get("last_token_indices_ptr")) is not None:  # A draft model indexes with these.
        places.zero_()


class FakeGpu:
    """Its kernels are skipped. A subclass that compiles or runs them changes `install_kernels` and `running`."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.host = device.Host((target, target))
        self.tensors = Hollow((*operators.VLLMS, operators.OURS, operators.GGUF))
        self.memory = driver.GpuIsHost(self.tensors.keep_on_host)
        self.graphs = driver.Graphs()

    def take_over(self, env: Mapping[str, str] | None = None) -> Self:
        kept = {name: value for name, value in os.environ.items() if name.startswith("FLASH_ATTENTION_")}
        device.install(self.host, {**kept, **(env or {}), **device.ONE_PROCESS})
        device.hide_real_gpus()
        driver.install(self.host, self.tensors, self.graphs)  # Before vLLM, which wraps torch's set_stream.
        self.install_kernels()
        device.inspect_models_here()
        vars(importlib.import_module("vllm._custom_ops")).update(
            get_max_shared_memory_per_block_device_attribute=lambda _: targets.table()[self.target].lds_bytes
        )
        # vLLM collects many times in a start, and each would walk all that has been imported.
        gc.freeze()
        vars(gc)["unfreeze"] = lambda: None
        return self

    def prepare_engine(self) -> None:
        """A whole engine needs this too. It imports most of vLLM."""
        worker = importlib.import_module("vllm.v1.worker.gpu_worker")
        vars(worker)["init_worker_distributed_environment"] = ranks.join
        gc.freeze()

    def install_kernels(self) -> None:
        def skip(kernel: Any, *values: object, **named: object) -> None:
            sample(dict(zip(kernel.arg_names, values, strict=False)) | named)

        triton_driver.install(self.target)
        importlib.import_module("triton.runtime").JITFunction.run = skip

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever uses the GPU runs inside this block."""
        with self.memory, self.tensors:
            yield
