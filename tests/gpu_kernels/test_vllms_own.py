"""The HIP kernels of vLLM's own that a default start uses on RDNA 3 and 4, against float64.

The shapes lie on both sides of each limit in their dispatch, in Python and in the host code. Those limits count
compute units, and the few of a Radeon 780M let small layers reach them.
"""

from functools import cache, partial

import pytest
import torch

from dev.fake_gpu import vllm_hip
from dev.fake_gpu.layers import run_cases
from gpu_kernels.vllms_own import alignment, delta_net, elementwise, experts, fp8, plain, quantized, router
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.quantized_weights import Format, Kind

HALF, BF16, UNITS = torch.float16, torch.bfloat16, 6
NAVI_31, STRIX_POINT, STRIX_HALO, NAVI_48 = EVERY = "gfx1100", "gfx1150", "gfx1151", "gfx1201"
RDNA_3_5 = STRIX_POINT, STRIX_HALO
AWQ = {group: Format("awq", group, zeros=True) for group in (32, 64, 128)}
GPTQ = {group: Format("gptq", group) for group in (32, 64, 128)}
BYTES = {group: Format("compressed-tensors", group, kind=Kind.INT8) for group in (-1, 32)}

# The chips, a part of the name of a kernel that must run, the layer, and the arguments of each case.
TABLE = [
    # Tokens, outputs, inputs, the type and a bias.
    (EVERY, "LLGemm1", plain, [(1, 4, 8, HALF), (1, 8, 264, BF16), (1, 8, 4088, HALF)]),
    ([NAVI_48], "LLGemm1", plain, [(1, 8, 4096, BF16)]),
    (EVERY, "wvSplitK_hf_sml", plain, [
        (1, 1, 8, HALF), (1, 24, 32768, BF16, True), (2, 26, 1016, BF16), (2, 192, 1024, HALF, True),
        (3, 288, 1032, HALF), (4, 292, 1040, BF16, True), (5, 292, 264, HALF), (5, 10, 6552, BF16),
    ]),
    (EVERY, "wvSplitK_hf_I", plain, [
        (1, 9, 32776, HALF), (2, 25, 1000, BF16, True), (3, 27, 13104, HALF, True), (5, 26, 6568, BF16),
    ]),
    (EVERY, "wvSplitK_hf_big", plain, [
        (1, 9, 39328, BF16), (2, 27, 19664, HALF, True), (4, 200, 9832, BF16), (5, 25, 17400, HALF),
        (5, 1, 7880, HALF),
    ]),
    ([NAVI_31, NAVI_48], "wvSplitK_hf_I", plain, [
        (3, 193, 264, HALF), (4, 289, 264, BF16), (5, 295, 8, HALF, True),
    ]),
    ([NAVI_48], "swmmacGemmRegular", plain, [
        (5, 1, 32, HALF), (6, 17, 2016, BF16, True), (7, 369, 2048, HALF, True), (8, 785, 128, BF16),
    ]),
    ([NAVI_48], "swmmacGemmSplitK", plain, [
        (5, 8, 2048, BF16), (6, 17, 2080, HALF, True), (8, 368, 2176, BF16, True),
    ]),
    ([NAVI_48], "wvSplitKQ_hf_sml", fp8, [
        (1, 16, 16, HALF), (2, 208, 1040, BF16, True), (3, 16, 512, BF16), (4, 16, 16384, HALF),
    ]),
    ([NAVI_48], "wvSplitKQ_hf_I", fp8, [(4, 16, 16400, BF16, True), (3, 32, 28672, HALF)]),
    # The format, and then the same.
    (EVERY, "wvSplitK_int4_hf_sml", quantized, [
        (AWQ[32], 1, 8, 32, HALF), (AWQ[128], 1, 256, 4096, BF16, True), (AWQ[64], 1, 1024, 576, HALF),
        (AWQ[32], 2, 24, 1568, HALF, True), (AWQ[128], 2, 8, 16384, BF16), (AWQ[32], 3, 264, 2080, HALF),
        (AWQ[64], 3, 968, 64, BF16), (AWQ[32], 4, 512, 544, HALF, True), (AWQ[128], 5, 1024, 1024, BF16),
    ]),
    (EVERY, "wvSplitK_int4_hf_", quantized, [
        (AWQ[128], 1, 8, 32896, HALF), (AWQ[32], 3, 24, 13088, BF16, True), (AWQ[64], 5, 16, 6592, HALF),
    ]),
    ([*RDNA_3_5, NAVI_48], "wvSplitK_int4_hf_sml", quantized, [
        (GPTQ[128], 1, 8, 8192, HALF), (GPTQ[32], 1, 720, 96, BF16), (GPTQ[64], 4, 2048, 512, BF16),
        (GPTQ[128], 5, 2048, 128, HALF),
    ]),
    (RDNA_3_5, "wvSplitK_int4_hf_sml", quantized, [
        (GPTQ[128], 3, 8, 17408, BF16), (AWQ[32], 5, 720, 7904, HALF, True),
    ]),
    ([STRIX_HALO], "wvSplitK_int4_hf_sml", quantized, [
        (AWQ[128], 6, 8, 128, HALF), (GPTQ[32], 7, 40, 4704, BF16, True), (AWQ[64], 8, 104, 4096, BF16),
        (GPTQ[128], 8, 8, 17408, HALF),
    ]),
    (EVERY, "wvSplitK_int8", quantized, [
        (BYTES[-1], 1, 4, 16, HALF), (BYTES[32], 1, 28, 32768, BF16, True), (BYTES[-1], 2, 100, 2064, BF16),
        (BYTES[32], 3, 12, 544, HALF), (BYTES[32], 4, 11500, 32, HALF, True), (BYTES[-1], 5, 8, 6544, BF16),
    ]),
    ([NAVI_31], "gemm_q4_kernel", quantized, [
        (GPTQ[32], 1, 8, 32, HALF), (GPTQ[128], 1, 1032, 384, BF16, True), (GPTQ[32], 3, 24, 2336, HALF),
        (GPTQ[64], 7, 40, 320, BF16), (GPTQ[128], 11, 1032, 256, HALF), (GPTQ[32], 65, 24, 288, HALF),
        (GPTQ[32], 12, 8, 288, BF16),
    ]),
    ([NAVI_31], "gemm_q4_wmma", quantized, [
        (GPTQ[32], 12, 16, 32, HALF), (GPTQ[32], 31, 48, 544, BF16), (GPTQ[64], 33, 16, 1088, HALF, True),
        (GPTQ[128], 64, 16, 1152, BF16), (GPTQ[32], 65, 48, 544, HALF), (GPTQ[64], 127, 80, 1088, BF16),
        (GPTQ[32], 64, 64, 96, HALF), (GPTQ[32], 129, 80, 544, HALF), (GPTQ[128], 128, 64, 128, BF16),
        (GPTQ[128], 513, 64, 512, HALF),
    ]),
    # The group, tokens, the hidden size, an expert's width and the type.
    ([NAVI_31], "moe_gemm_q4_kernel", experts, [
        (32, 1, 128, 32, HALF), (128, 4, 384, 128, BF16), (32, 5, 1056, 96, BF16), (64, 9, 320, 576, HALF),
        (128, 2, 2048, 256, HALF), (128, 1, 4096, 256, BF16),
    ]),
    ([NAVI_31], "moe_q4_wmma", experts, [(32, 256, 128, 32, HALF), (32, 257, 160, 96, HALF)]),
    (RDNA_3_5, "moe_wvSplitK_int4", experts, [
        (128, 1, 128, 128, HALF), (128, 1, 2048, 512, BF16), (128, 2, 384, 128, BF16),
        (128, 3, 4224, 128, HALF), (128, 5, 256, 384, BF16), (128, 5, 2176, 128, HALF, 2),
    ]),
    # The sequences' lengths, the heads of values and of keys, the type and a state.
    (RDNA_3_5, "gdn_chunked_kernel_wgp", delta_net, [
        ([1], 1, 1, HALF), ([33, 32], 2, 1, BF16), ([70], 2, 2, BF16, False),
    ]),
    (RDNA_3_5, "gdn_chunked_kernel_cu", delta_net, [([31, 2, 1], 3, 1, BF16), ([3, 34], 4, 2, HALF)]),
    # Tokens, experts and choices.
    (EVERY, "opkGating", router, [
        ("softmax", 3, 8, 2, HALF), ("softmax", 33, 32, 4, BF16), ("softmax", 5, 128, 8, BF16),
        ("softmax", 5, 256, 8, HALF), ("softmax", 2, 512, 10, torch.float),
        ("sigmoid", 5, 64, 4, torch.float), ("sigmoid", 3, 256, 8, BF16),
    ]),
    (EVERY, "moeTopK", router, [("softmax", 3, 60, 4, HALF), ("sigmoid", 3, 160, 8, BF16)]),
    (EVERY, "moe_align_block_size", alignment, [
        (1, 8, 2, 1), (127, 64, 8, 16), (128, 64, 8, 16), (9, 65, 4, 4), (40, 512, 10, 32),
    ]),
    (EVERY, "moe_sum", elementwise, [(1, 2, 4, HALF), (3, 8, 1028, BF16), (2, 10, 33, HALF)]),
]  # fmt: skip


def cases_of(gpu):
    return {
        " ".join([layer.__name__, *map(str, arguments)]).replace("torch.", ""): (
            kernel,
            partial(layer, *arguments),
        )
        for chips, kernel, layer, rows in TABLE
        if gpu in chips
        for arguments in rows
    }


def outcome(layer, ran):
    pairs = layer()
    shares = [reference.error(found, exact) / reference.limit(found.dtype) for found, exact in pairs]
    return {"share of the limit": float(torch.tensor(shares).max()), "ran": list(ran)}


def run(gpu, layers):
    def install(ran):
        vllm_hip.install(gpu, UNITS, ran.append)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "COMPUTE_UNITS", UNITS)
        found = run_cases(
            gpu, {"": install} | {name: partial(outcome, each) for name, each in layers.items()}
        )
    assert found[""] is None, found[""]
    return found


@cache
def results(gpu):
    return run(gpu, {name: layer for name, (_, layer) in cases_of(gpu).items()})


def assert_right(found):
    assert not isinstance(found, str), found
    assert found["share of the limit"] <= 1, found


def large_head():
    """It is larger than the limit that vLLM would set, which is made small here."""
    vllm("model_executor.layers.utils")._SKINNY_GEMM_FALLBACK_WEIGHT_BYTES = 1024
    return plain(3, 64, 264, HALF)


NARROW = {f"{inputs} inputs": partial(plain, 1, 8, inputs, HALF) for inputs in (4096, 4104, 8192)}


@cache
def quick():
    return run(NAVI_48, {"large head": large_head, **NARROW})


@pytest.mark.slow
def test_a_narrow_layer_sums_all_of_its_inputs():
    for name in NARROW:
        assert_right(quick()[name])
    assert "LLGemm1" in quick()["4096 inputs"]["ran"][0]


@pytest.mark.slow
def test_a_large_head_keeps_the_kernel_for_few_tokens():
    assert_right(found := quick()["large head"])
    assert ["wvSplitK" in kernel for kernel in found["ran"]] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "case"), [(gpu, case) for gpu in EVERY for case in cases_of(gpu)])
def test_it_matches_float64(gpu, case):
    found = results(gpu)[case]
    assert_right(found)
    assert any(cases_of(gpu)[case][0] in kernel for kernel in found["ran"]), found["ran"]
