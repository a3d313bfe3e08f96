"""The Triton kernels that vLLM picks for a target compile, fit its LDS and keep to their spill budgets."""

import sys
import tomllib
import traceback
from dataclasses import asdict
from functools import cache, partial

import pytest

from dev.audit import triton_budgets
from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import flash_attn, source
from dev.setup.workspace import ROOT
from vllm_gfx_hardware import targets

MODELS = tomllib.loads((ROOT / "dev/audit/triton_models.toml").read_text())
VISION = "vision-towers"
TOWER_HEAD_SIZES = (64, 72)  # Qwen3.5's smaller and larger towers.
BACKENDS = (None, "TRITON_ATTN", "ROCM_ATTN")  # vLLM's own choice, and what users ask for.
# Each step's requests as (cached, new) tokens: one decode, many, and decodes beside prefills.
STEPS = ([(4096, 1)], [(4096, 1)] * 256, [(4096, 1)] * 16 + [(512, 127)] * 16)


def run_model(name, backends=BACKENDS, **options):
    from dev.fake_gpu import triton_dry_run

    for backend in backends:
        with triton_dry_run.load(MODELS[name], attention_backend=backend, **options) as model:
            for step in STEPS:
                model.step([triton_dry_run.Request(*request) for request in step])


def run_towers():
    import torch
    from vllm.model_executor.layers.attention import MMEncoderAttention
    from vllm.utils.torch_utils import set_default_torch_dtype

    from dev.fake_gpu import triton_dry_run

    with triton_dry_run.load(MODELS["Qwen3-0.6B"]) as model:
        for head_size in TOWER_HEAD_SIZES:
            with set_default_torch_dtype(model.config.model_config.dtype):
                MMEncoderAttention(16, head_size)(
                    *torch.empty(1, 4096, 3, 16, head_size, device="cuda").unbind(2),
                    cu_seqlens=torch.empty(3, dtype=torch.int32, device="cuda"),
                    max_seqlen=torch.tensor(2048),
                )


def run_encoders():
    import torch
    from vllm.v1.attention.ops.triton_prefill_attention import context_attention_fwd

    from dev.fake_gpu import triton_dry_run

    with triton_dry_run.load(MODELS["Qwen3-0.6B"]):
        tensors = torch.empty(4, 1024, 12, 64, dtype=torch.float16, device="cuda")  # BERT's heads.
        starts, lengths = (torch.empty(2, dtype=torch.int32, device="cuda") for _ in range(2))
        context_attention_fwd(*tensors, starts, lengths, 512, is_causal=False)


CASES = {name: partial(run_model, name) for name in MODELS} | {
    "fp8-cache": partial(run_model, "Llama-3.1-8B", [None], kv_cache_dtype="fp8"),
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
    triton_offline.install(target)
    sys.path.insert(0, str(flash_attn.patched()))
    from dev.fake_gpu import triton_dry_run

    triton_dry_run.prepare_process()
    triton_offline.compile_only_what_runs()
    return {name: outcome(case) for name, case in CASES.items()}


@cache
def outcomes(target):
    return rocm_platform.run(source.patched([target]), target, compile_all, target)


def kernels(target, case):
    found = outcomes(target)[case]
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    return [triton_budgets.Usage(**each) for each in found]


@pytest.mark.parametrize("case", CASES)
def test_kernels_compile_and_fit(target, case):
    variants = kernels(target, case)
    assert max(each.lds_bytes for each in variants) <= targets.table()[target].lds_bytes
    triton_budgets.check(target, case, variants)


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        ("Llama-3.1-8B", "attention"),
        ("Llama-3.1-8B", "reshape_and_cache"),
        ("Qwen3-30B-A3B", "fused_moe"),
        ("Qwen3.5-35B-A3B", "chunk_gated_delta_rule"),
        ("Qwen3.5-35B-A3B", "recurrent_gated_delta_rule"),
        (VISION, "attn_fwd"),
    ],
)
def test_each_family_is_reached(target, case, kernel):
    if (target, kernel) == ("gfx1151", "chunk_gated_delta_rule"):
        pytest.skip("vLLM has a HIP kernel for this on gfx1151")
    assert any(kernel in each.kernel for each in kernels(target, case))
