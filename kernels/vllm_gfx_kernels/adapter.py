"""What every kernel's adapter asks of vLLM."""

from vllm import envs
from vllm.platforms import current_platform

from vllm_gfx_hardware import targets
from vllm_gfx_hardware.choice import Tuned


def gpu() -> targets.Target:
    if not current_platform.is_rocm():
        return targets.table()["cpu"]
    from vllm.platforms import rocm

    return targets.facts(rocm._GCN_ARCH)


def is_on(tuned: Tuned) -> bool:
    """Our choice among kernels depends on the batch, and so does their rounding."""
    return tuned.is_for(gpu()) and not (tuned.is_switched_off() or envs.VLLM_BATCH_INVARIANT)
