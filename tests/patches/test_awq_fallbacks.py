"""The kernel that vLLM takes for AWQ weights where no better one applies."""

from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import source

TARGET = "gfx1151"


def product():
    triton_offline.install(TARGET)
    import torch
    from vllm.model_executor.layers.quantization.awq_triton import awq_gemm_triton

    x, scales = torch.zeros(1, 256, dtype=torch.bfloat16), torch.zeros(2, 64, dtype=torch.bfloat16)
    weights, zeros = torch.zeros(256, 8, dtype=torch.int32), torch.zeros(2, 8, dtype=torch.int32)
    with triton_offline.capture() as launches:
        awq_gemm_triton(x, weights, scales, zeros, 8)
    return [launch.name for launch in launches]


def test_awqs_triton_product_compiles_in_bfloat16():
    assert rocm_platform.run(source.patched([TARGET]), TARGET, product) == ["awq_gemm_kernel"]
