"""The trial's process for a checkout, which has no build for a GPU."""

import os
from typing import Any

from vllm_gfx.trial.__main__ import main


def prepare(target: str) -> Any:
    from dev.fake_gpu import checkout

    if target == "cpu":
        os.environ["VLLM_TARGET_DEVICE"] = "cpu"
        checkout.provide(target)
        return None
    checkout.provide_triton_kernels(target)
    return checkout.Skipped(target).take_over()


if __name__ == "__main__":
    main(prepare)
