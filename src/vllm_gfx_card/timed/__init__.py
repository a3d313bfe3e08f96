"""The tuned paths, one module each. `timing` finds them, and times each against stock.

A module has:

TUNED    its entry in vllm_gfx_hardware.choice, which has the GPUs that use it and the switch back to stock
CASES    by name, a function that sets a workload up on the GPU and returns the call to time. That call goes
         through vLLM's own dispatch, and is captured in a graph

It imports vLLM only inside its functions.
"""

from collections.abc import Callable
from typing import Any

from vllm_gfx_hardware.choice import Tuned


def as_switched(tuned: Tuned, case: Any) -> Callable[[], Callable[[], object]]:
    """For a kernel that vLLM reaches only from a whole model. `case.prepare` has both sides."""
    return lambda: case.prepare("cuda", is_stock=tuned.is_switched_off())
