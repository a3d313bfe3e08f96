"""What the real, patched ROCm platform decides on each target. Only the device query is replaced."""

import os
import pkgutil
from functools import cache

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx_hardware import targets

GPUS = {name: target for name, target in targets.table().items() if target.is_gpu}
every_gpu = pytest.mark.parametrize("target", GPUS)


def gemm_kernels():
    """The kernel that each (batch, outputs) shape is sent to."""
    os.environ["VLLM_GFX_STOCK_GEMM"] = "1"  # Our own GEMM comes first otherwise, and has its own tests.
    import torch
    from vllm.model_executor.layers import utils

    class Reached(Exception):
        pass

    for name in ("wvSplitK", "LLMM1", "wvSplitKrc", "swmmac_gemm"):

        def kernel(*_, name=name):
            raise Reached(name)

        setattr(utils.ops, name, kernel)

    def reached(batch, outputs):
        try:
            utils.rocm_unquantized_gemm_impl(torch.ones(batch, 1024).half(), torch.ones(outputs, 1024).half())
        except Reached as kernel:
            return str(kernel)
        return "torch"

    return [reached(*shape) for shape in [(1, 64), (5, 64), (1, 8), (6, 64), (16, 64)]]


def attention_backends():
    import torch
    from vllm.platforms import current_platform
    from vllm.v1.attention.backends.registry import AttentionBackendEnum
    from vllm.v1.attention.selector import AttentionSelectorConfig

    def chosen(backend):
        config = AttentionSelectorConfig(128, torch.float16, "auto", 16)
        try:
            return pkgutil.resolve_name(current_platform.get_attn_backend_cls(backend, config)).get_name()
        except ValueError as error:
            return str(error)

    asked = {name: AttentionBackendEnum[name] for name in ("ROCM_ATTN", "TRITON_ATTN")}
    return {name: chosen(backend) for name, backend in {"default": None, **asked}.items()}


def dtypes():
    import torch
    from transformers import PretrainedConfig
    from vllm.config.model import _get_and_verify_dtype
    from vllm.platforms import current_platform

    def chosen(model_type, saved=torch.bfloat16, asked="auto", text=None):
        config = PretrainedConfig(dtype=saved)
        config.model_type = model_type
        if text:
            config.text_config = PretrainedConfig(model_type=text)
        dtype = _get_and_verify_dtype("mock", config, asked, is_pooling_model=False)
        current_platform.check_if_supports_dtype(dtype)
        return str(dtype).removeprefix("torch.")

    return {
        "default": [
            chosen("qwen3"),
            chosen("qwen3", torch.float32),
            chosen("qwen3_vl", text="qwen3_vl_text"),
            *map(chosen, ("qwen3_moe", "qwen3_5", "qwen3_5_moe", "llama")),
        ],
        "saved in fp16": chosen("mock", torch.float16),
        "asked for bf16": chosen("qwen3", asked="bfloat16"),
        "overflowing": [
            *map(chosen, ("gemma2", "gemma3", "gemma3_text", "glm4")),
            chosen("gemma2", torch.float32),
            chosen("paligemma", text="gemma2"),
            *map(chosen, ("gemma4", "gemma4_unified", "gpt_oss")),
        ],
        "unknown": [chosen("mock"), chosen("mock", torch.float32), chosen("llava", text="llama")],
    }


def observe():
    import torch
    from vllm.platforms import current_platform, rocm
    from vllm.v1.attention.backends.registry import AttentionBackendEnum as backends

    return {
        "octave": backends.ROCM_OCTAVE.get_class().supports_compute_capability(None),
        "fp8": current_platform.supports_fp8(),
        "blackwell": [
            current_platform.is_device_capability_family(100),
            current_platform.is_device_capability((10, 3)),
        ],
        "on_gfx9": rocm.on_gfx9(),
        "cdna version": rocm.get_cdna_version(),
        "custom attention": rocm.use_rocm_custom_paged_attention(torch.float16, 128, 16, 4, 4096, 0, "auto"),
        "gemm": gemm_kernels(),
        "attention": attention_backends(),
        "dtype": dtypes(),
    }


@cache
def facts(target):
    return rocm_platform.run(source.patched([target]), target, observe)


@pytest.mark.slow
@pytest.mark.parametrize("target", GPUS)
def test_the_other_targets_patches_change_nothing_in_a_mixed_build(target):
    assert rocm_platform.run(source.patched(GPUS), target, observe) == facts(target)


@every_gpu
def test_custom_paged_attention_is_used_only_where_it_is_built(target):
    assert facts(target)["custom attention"] == GPUS[target].paged_attention


def custom_attention_by_cache():
    import torch
    from vllm.platforms.rocm import use_rocm_custom_paged_attention as gate

    return [gate(torch.half, 128, 16, 4, 1024, 0, cache) for cache in ("auto", "fp8")]


def test_gfx90a_is_kept_off_fp8_matrix_instructions():
    tree, env = source.patched(["gfx90a"]), {"VLLM_ROCM_FP8_MFMA_PAGE_ATTN": "1"}
    assert rocm_platform.run(tree, "gfx90a", custom_attention_by_cache, env=env) == [True, False]


@every_gpu
def test_fp8_is_claimed_where_the_hardware_has_it(target):
    """And on CDNA 2 and RDNA 3, where upstream chooses to emulate it."""
    assert facts(target)["fp8"] == (GPUS[target].bf16 == "yes")


@every_gpu
def test_the_octave_cache_is_accepted_only_where_it_is_built(target):
    assert facts(target)["octave"] == (target in ("gfx942", "gfx1100", "gfx1151", "gfx1200", "gfx1201"))


@every_gpu
def test_the_skinny_gemms_are_reached_only_where_they_are_built(target):
    assert (set(facts(target)["gemm"]) == {"torch"}) == (not GPUS[target].skinny_gemm)


@pytest.mark.parametrize("target", ["gfx906", "gfx908"])
def test_the_gates_of_wvsplitkq_and_of_the_triton_kernels_moe_stay_shut(target):
    assert (facts(target)["cdna version"], facts(target)["on_gfx9"]) == (0, False)


@every_gpu
def test_the_default_attention_backend(target):
    chosen = facts(target)["attention"]
    assert (chosen["TRITON_ATTN"], chosen["ROCM_ATTN"]) == ("TRITON_ATTN", "ROCM_ATTN")
    assert chosen["default"] == chosen["ROCM_ATTN" if GPUS[target].matrix == "mfma" else "TRITON_ATTN"]


def aiter_is_a_candidate():
    import torch
    from vllm import _aiter_ops
    from vllm.platforms import current_platform
    from vllm.v1.attention.selector import AttentionSelectorConfig

    _aiter_ops.is_aiter_found_and_supported = lambda: True
    sinks = AttentionSelectorConfig(64, torch.bfloat16, "auto", 16, has_sink=True)
    return "aiter" in current_platform.get_attn_backend_cls(None, sinks)


@pytest.mark.parametrize(("switch", "expected"), [("0", False), ("1", True)])
def test_an_aiter_that_is_off_is_not_chosen(switch, expected):
    tree, env = source.patched(["gfx942"]), {"VLLM_ROCM_USE_AITER": switch}
    assert rocm_platform.run(tree, "gfx942", aiter_is_a_candidate, env=env) == expected


@every_gpu
def test_no_target_is_taken_for_blackwell(target):
    assert facts(target)["blackwell"] == [False, False]


@every_gpu
def test_the_default_dtype(target):
    chosen = facts(target)["dtype"]
    assert set(chosen["default"]) == {"float16" if GPUS[target].bf16 == "no" else "bfloat16"}
    assert set(chosen["overflowing"] + chosen["unknown"]) == {"bfloat16"}
    assert (chosen["saved in fp16"], chosen["asked for bf16"]) == ("float16", "bfloat16")
