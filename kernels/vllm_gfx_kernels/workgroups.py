"""What the launchers of our Triton kernels share."""

from functools import cache

import torch
from torch import Tensor
from triton.runtime import driver

COUNTERS = 2**15


@cache
def wave() -> int:
    """The lanes of a wave, on the GPU that Triton compiles for."""
    return int(driver.active.get_current_target().warp_size)


@cache
def counters(device: torch.device) -> Tensor:
    """Zeros, by which the last of several workgroups knows that it is last. It sets its counter to zero again.

    Launches that use them must be on one stream. vLLM runs a step before it captures it, so no graph owns them.
    """
    return torch.zeros(COUNTERS, dtype=torch.int32, device=device)
