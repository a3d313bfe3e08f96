"""The GPUs of the calling process, learnt without starting the runtime."""

import importlib
import logging
import os
from pathlib import Path

from vllm_gfx_hardware import kfd, runtime

logger = logging.getLogger("vllm.platforms.rocm")


def gpus() -> tuple[kfd.Gpu, ...]:
    simulated = os.environ.get("HSA_MODEL_TOPOLOGY")  # The runtime's own variable.
    return kfd.read(simulated=Path(simulated) if simulated else None).gpus


def count() -> int:
    return len(runtime.visible(gpus(), os.environ))


def target() -> str | None:
    """What the first visible GPU runs as, or None where KFD cannot tell, as under WSL."""
    every = gpus()
    # A process that is shown no GPU, such as a Ray actor, still needs an answer.
    shown = runtime.visible(every, os.environ) or runtime.offered(every, os.environ)[:1] or every[:1]
    names = [runtime.runs_as(gpu, os.environ) or gpu.target for gpu in shown]
    if len(set(names)) > 1:
        logger.warning(
            "The visible GPUs differ (%s), and vLLM chooses its kernels for the first. "
            "Choose GPUs of one kind with HIP_VISIBLE_DEVICES.",
            ", ".join(names),
        )
    return names[0] if names and names[0] != kfd.UNKNOWN else None


def amdsmi_handles() -> list[object]:
    """amdsmi's handles of the GPUs that ROCr offers. amdsmi has an order of its own, and knows no mask."""
    amdsmi = importlib.import_module("amdsmi")
    handles = amdsmi.amdsmi_get_processor_handles()
    by_node = {amdsmi.amdsmi_get_gpu_kfd_info(handle)["node_id"]: handle for handle in handles}
    return [by_node[gpu.node] for gpu in runtime.offered(gpus(), os.environ)]
