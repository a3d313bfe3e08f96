"""The card's worker with its kernels interpreted. `python -m dev.fake_gpu.card TARGET` takes the real one's place.

The interpreter has no clock, so a tuning gets the planted setting, and each of its candidates a fixed time.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from dev.fake_gpu import planted
from dev.fake_gpu.interpreted import Interpreted, Tally
from dev.fake_gpu.layers import ForLayers
from vllm_gfx_card import stopwatch, worker


def counted(call: Callable[[], object], _milliseconds: float) -> float:
    planted.PRODUCTS.clear()
    call()
    return 1 + len(planted.PRODUCTS)


def carry_out(task: dict[str, Any], _device: str, say: worker.Say) -> None:
    if task["task"] != "tune":
        with ForLayers(sys.argv[1], Tally()).take_over().running():
            attend = importlib.import_module("flash_attn.flash_attn_interface")._flash_attn_varlen_forward
            attend.register_kernel("cpu", attend._init_fn)
            if task["task"] == "offered":
                planted.install()
            worker.carry_out(task, "cpu", say)
        return
    (gpu := Interpreted(sys.argv[1], Tally())).take_over().prepare_engine()
    vars(stopwatch).update(microseconds=counted, replayable=lambda call: call)
    vars(importlib.import_module("vllm_gfx_card.tune.steps")).update(MOST_CACHE_BYTES=2**25, CONTEXTS=(8,))
    planted.install()
    with gpu.running():
        worker.carry_out(task, "cpu", say)


if __name__ == "__main__":
    worker.HOST_SECONDS = 3600
    worker.main(carry_out)
