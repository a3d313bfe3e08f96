"""vLLM's FlyDSL kernels, the decodes of its 4-bit KV caches, compile for gfx950 and fit it."""

from dataclasses import asdict
from functools import cache

import pytest

from dev.audit import flydsl_offline, triton_budgets
from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import source
from vllm_gfx_hardware import targets

FLYDSL_TARGET = "gfx950"
CONTEXT = 32768
KV_HEADS = 2
GROUPS = (6, 8, 16)  # The numbers of query heads for each KV head that the launchers accept.


def inputs(group, head_size, block_size, slot_bytes):
    import torch

    return {
        "query": torch.zeros(4, KV_HEADS * group, head_size, dtype=torch.bfloat16),
        "kv_cache": torch.zeros(8, block_size, KV_HEADS, slot_bytes, dtype=torch.uint8),
        "block_table": torch.zeros(4, CONTEXT // block_size, dtype=torch.int32),
        "seq_lens": torch.ones(4, dtype=torch.int32),
        "scale": head_size**-0.5,
        "PiT": torch.eye(head_size),
    }


def turboquant(group):
    import torch
    from vllm.model_executor.layers.quantization.turboquant.config import TurboQuantConfig
    from vllm.v1.attention.ops.flydsl_turboquant_decode import flydsl_turboquant_decode_attention

    config = TurboQuantConfig.from_cache_dtype("turboquant_4bit_nc", 128)
    flydsl_turboquant_decode_attention(
        **inputs(group, 128, 16, config.slot_size_aligned),
        Pi=torch.eye(128),
        centroids=torch.zeros(16),
        mse_bits=config.key_mse_bits,
        key_packed_size=config.key_packed_size,
        value_quant_bits=config.value_quant_bits,
        value_packed_size=config.value_packed_size,
    )


def ultraquant(group):
    from vllm.v1.attention.ops.flydsl_ultraquant_decode import flydsl_ultraquant_decode_attention
    from vllm.v1.attention.ops.ultraquant.format import slot_size

    flydsl_ultraquant_decode_attention(**inputs(group, 256, 64, slot_size(256)))


def compile_all(target):
    flydsl_offline.install(target)
    triton_offline.install(target)
    found = {}
    for launcher in (turboquant, ultraquant):
        with flydsl_offline.capture() as images:
            for group in GROUPS:
                launcher(group)
        found[launcher.__name__] = [asdict(triton_budgets.usage(image)) for image in images]
    return found


@cache
def compiled(target):
    found = rocm_platform.run(source.patched([target]), target, compile_all, target)
    return {name: [triton_budgets.Usage(**each) for each in kernels] for name, kernels in found.items()}


@pytest.mark.parametrize("cache_format", ["turboquant", "ultraquant"])
def test_kernels_compile_and_fit(target, cache_format):
    if target != FLYDSL_TARGET:
        pytest.skip(f"vLLM has FlyDSL kernels for {FLYDSL_TARGET} only")
    kernels = compiled(target)[cache_format]
    assert len(kernels) == len(GROUPS)
    assert all(0 < kernel.lds_bytes <= targets.table()[target].lds_bytes for kernel in kernels)
    assert triton_budgets.breaches(target, cache_format, kernels) == []
