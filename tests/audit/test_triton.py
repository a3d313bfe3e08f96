"""The Triton kernels that vLLM picks for a target compile, fit its LDS and keep to their spill budgets."""

import traceback
from dataclasses import asdict
from functools import cache, partial

import pytest

from dev.audit import triton_budgets
from dev.audit.shapes import MODELS
from dev.fake_gpu import batches, rocm_platform, triton_offline
from dev.fake_gpu.compiled import Compiled
from vllm_gfx_hardware import choice, targets

VISION = "vision-towers"
TOWER_HEAD_SIZES = (64, 72)  # Qwen3.5's smaller and larger towers.
BACKENDS = (None, "TRITON_ATTN", "ROCM_ATTN")  # vLLM's own choice, and what users ask for.
# Each step's requests as (cached, new) tokens: one decode, many, and decodes beside prefills.
STEPS = ([(4096, 1)], [(4096, 1)] * 256, [(4096, 1)] * 16 + [(512, 127)] * 16)


def run_model(name, gpu, backends=BACKENDS, **options):
    for backend in backends:
        with batches.load(gpu, MODELS[name], attention_backend=backend, **options) as model:
            for step in STEPS:
                model.step([batches.Request(*request) for request in step])


def run_towers(gpu):
    import torch
    from vllm.model_executor.layers.attention import MMEncoderAttention
    from vllm.utils.torch_utils import set_default_torch_dtype

    with batches.load(gpu, MODELS["Qwen3-0.6B"]) as model:
        for head_size in TOWER_HEAD_SIZES:
            with set_default_torch_dtype(model.config.model_config.dtype):
                MMEncoderAttention(16, head_size)(
                    *torch.empty(1, 4096, 3, 16, head_size, device="cuda").unbind(2),
                    cu_seqlens=torch.empty(3, dtype=torch.int32, device="cuda"),
                    max_seqlen=torch.tensor(2048),
                )


def run_encoders(gpu):
    import torch
    from vllm.v1.attention.ops.triton_prefill_attention import context_attention_fwd

    with batches.load(gpu, MODELS["Qwen3-0.6B"]):
        tensors = torch.empty(4, 1024, 12, 64, dtype=torch.float16, device="cuda")  # BERT's heads.
        starts, lengths = (torch.empty(2, dtype=torch.int32, device="cuda") for _ in range(2))
        context_attention_fwd(*tensors, starts, lengths, 512, is_causal=False)


CASES = {name: partial(run_model, name) for name in MODELS} | {
    "fp8-cache": partial(run_model, "Llama-3.1-8B", backends=[None], kv_cache_dtype="fp8"),
    VISION: run_towers,
    "encoders": run_encoders,
}


def outcome(case):
    """What the case's kernels use, or its traceback, so that one case's failure does not hide the others."""
    try:
        with triton_offline.capture() as launches:
            case()
    except Exception:
        return traceback.format_exc()
    variants = {launch.code_object: launch.metadata.shared for launch in launches}
    return [asdict(triton_budgets.usage(*variant)) for variant in variants.items()]


def compile_all(target):
    gpu = Compiled(target).take_over()
    return {name: outcome(partial(case, gpu)) for name, case in CASES.items()}


@cache
def outcomes(target):
    return rocm_platform.forked(compile_all, target)


def kernels(target, case):
    found = outcomes(target)[case]
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    return [triton_budgets.Usage(**each) for each in found]


@pytest.mark.parametrize("case", CASES)
def test_kernels_compile_and_fit(target, case):
    variants = kernels(target, case)
    assert max(each.lds_bytes for each in variants) <= targets.table()[target].lds_bytes
    assert triton_budgets.breaches(target, case, variants) == []


UNIFIED = {"kernel_unified_attention", "reduce_segments"}
DELTA_NET = {
    *("_causal_conv1d_fwd_kernel", "_causal_conv1d_update_kernel", "_fused_post_conv_kernel"),
    *("_fused_gdn_gated_rms_norm_kernel", "_fused_qk_rmsnorm_rope_gate_kernel"),
    *("_gemma_rmsnorm_kernel", "_gemma_fused_add_rmsnorm_kernel"),
    *("_gather_initial_states_kernel", "_scatter_states_kernel"),
    *("_fused_sigmoid_gate_mul_kernel", "_mamba_align_block_table_kernel"),
    *(
        "fused_recurrent_gated_delta_rule_packed_decode_kernel",
        "fused_sigmoid_gating_delta_rule_update_kernel",
    ),
}
DELTA_NET_PREFILL = {
    *("chunk_local_cumsum_scalar_kernel", "chunk_scaled_dot_kkt_fwd_kernel", "recompute_w_u_fwd_kernel"),
    *("merge_16x16_to_64x64_inverse_kernel", "chunk_gated_delta_rule_fwd_kernel_h_blockdim64"),
    "chunk_fwd_kernel_o",
}


def expected(gpu, case):
    write = {"reshape_and_cache_kernel_flash"}
    usual = write | (set() if choice.ATTENTION.is_for(gpu) else UNIFIED)

    def rocm_attn(decodes_in_hip):
        return {"_fwd_kernel"} if decodes_in_hip else {"_fwd_kernel", "kernel_paged_attention_2d"}

    delta_net = DELTA_NET | (set() if gpu.name == "gfx1151" else DELTA_NET_PREFILL)  # That chip's is in HIP.
    if choice.DELTA_NET.is_for(gpu):
        decode = {"_causal_conv1d_update_kernel", "fused_recurrent_gated_delta_rule_packed_decode_kernel"}
        delta_net = delta_net - decode | {"gfx_delta_net"}
    if choice.DECODER.is_for(gpu):
        delta_net |= {"gfx_add_norm", "gfx_route", "gfx_rotate_and_cache"}
    return {
        "Llama-3.1-8B": usual | rocm_attn(gpu.paged_attention),
        "Qwen3-0.6B": usual | rocm_attn(gpu.paged_attention and gpu.family == "cdna"),
        "Qwen3-30B-A3B": usual | rocm_attn(gpu.paged_attention) | {"fused_moe_kernel"},
        "Gemma-2-2B": usual,
        "Gemma-3-1B": usual | rocm_attn(False),
        "Qwen3.5-35B-A3B": usual | rocm_attn(False) | {"fused_moe_kernel"} | delta_net,
        "fp8-cache": rocm_attn(gpu.paged_attention) if gpu.family == "cdna" else usual,
        VISION: {"attn_fwd"},
        "encoders": {"_fwd_kernel"},
    }[case]


@pytest.mark.parametrize("case", CASES)
def test_the_expected_kernels_are_launched(target, case):
    """Otherwise a budget could be kept by compiling nothing."""
    assert {each.kernel for each in kernels(target, case)} == expected(targets.table()[target], case)
