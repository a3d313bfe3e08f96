"""The paths that vLLM takes for AWQ weights where no better kernel applies."""

from functools import cache
from types import SimpleNamespace

import pytest

from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import source

TARGET, PATCHES = "gfx1151", ("awq-sums", "local-zero-points")


def product():
    import torch
    from vllm.model_executor.layers.quantization.awq_triton import awq_gemm_triton

    x, scales = torch.zeros(1, 256, dtype=torch.bfloat16), torch.zeros(2, 64, dtype=torch.bfloat16)
    weights, zeros = torch.zeros(256, 8, dtype=torch.int32), torch.zeros(2, 8, dtype=torch.int32)
    with triton_offline.capture() as launches:
        awq_gemm_triton(x, weights, scales, zeros, 8)
    return [launch.name for launch in launches]


def zero_points():
    """The second of two ranks is offered four experts, each with its number for every zero point."""
    import torch
    from vllm.model_executor.layers.quantization import moe_wna16

    moe_wna16.get_tp_group = lambda: SimpleNamespace(device="cpu")
    moe_wna16.get_tensor_model_parallel_rank = lambda: 1
    layer = SimpleNamespace(
        quant_config=SimpleNamespace(
            has_zp=True, linear_quant_method="awq", weight_bits=4, bit8_pack_factor=2
        ),
        moe_config=SimpleNamespace(tp_size=1, tp_rank=0),
        intermediate_size_per_partition=8,
        group_size_div_factor=1,
        _map_global_expert_id_to_local_expert_id=[-1, -1, 0, 1].__getitem__,
    )
    load, stored = (
        moe_wna16.MoeWNA16Method.get_weight_loader(layer, None),
        torch.zeros(2, 8, 1, dtype=torch.uint8),
    )
    taken = [
        load(
            stored,
            torch.full((1, 1), 0x11111111 * expert, dtype=torch.int32),
            "w13_qzeros",
            part,
            expert,
            True,
        )
        for expert in range(4)
        for part in ("w1", "w3")
    ]
    return {"taken": taken[::2], "stored": [each.unique().tolist() for each in stored]}


def both():
    triton_offline.install(TARGET)
    found = {}
    for case in (product, zero_points):
        try:
            found[case.__name__] = case()
        except Exception as error:
            found[case.__name__] = f"{type(error).__name__}: {error} {error.__cause__}"
    return found


@cache
def outcomes(without=()):
    return rocm_platform.run(source.patched([TARGET], without), TARGET, both)


def test_awqs_triton_product_compiles_in_bfloat16():
    assert outcomes()["product"] == ["awq_gemm_kernel"]


def test_a_rank_stores_the_zero_points_of_its_own_experts():
    assert outcomes()["zero_points"] == {"taken": [False, False, True, True], "stored": [[0x22], [0x33]]}


@pytest.mark.slow
def test_stock_vllm_fails_at_both():
    found = outcomes(PATCHES)
    assert "bfloat16 is unsupported" in found["product"] and found["zero_points"].startswith("IndexError")
