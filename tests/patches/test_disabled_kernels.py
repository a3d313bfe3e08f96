"""What the first start's check puts in VLLM_DISABLED_KERNELS does leave vLLM's choice."""

import os

import torch

from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import source
from vllm_gfx_hardware import choice

NAMES = ["RDNA_HYBRID", "rdna35_gdn_chunked", "TRITON_ATTN"]


def offered():
    triton_offline.install("gfx1151")
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.fused_moe.oracle import int_wna16
    from vllm.model_executor.layers.mamba.ops.hip_gdn_chunk import is_hip_gdn_available
    from vllm.v1.attention import selector

    vars(torch.ops._rocm_C)["rdna35_gdn_chunked"] = print
    found = []
    for disabled in ("", ",".join(NAMES)):
        os.environ[choice.DISABLED] = disabled
        selector._cached_get_attn_backend.cache_clear()
        with set_current_vllm_config(VllmConfig()):
            names = [selector.get_attn_backend(128, torch.float16, None).get_name()]
        names += [each.name for each in int_wna16._get_priority_backends()]
        found.append(names + ["rdna35_gdn_chunked"] * is_hip_gdn_available.__wrapped__())
    return found


def test_a_kernel_of_vllms_own_can_be_switched_off():
    before, after = rocm_platform.run(source.patched(["gfx1151"]), "gfx1151", offered)
    assert set(before) - set(after) == set(NAMES)
    assert after[0] == "ROCM_ATTN"
