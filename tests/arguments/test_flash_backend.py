"""vLLM's attention layer with --attention-backend FLASH_ATTN: each argument is applied, or refused by name."""

import sys
from dataclasses import replace
from functools import cache

import pytest
import torch

from arguments.test_attention import (
    CHUNKS,
    ENCODER,
    SINKS,
    SLOPES,
    WINDOW,
    WINDOWED,
    Case,
    assert_right,
    attend,
    outcomes,
)
from dev.fake_gpu import in_torch, rocm_platform, triton_offline
from dev.setup import flash_attn, source
from vllm_gfx_card.quantized_models import vllm

FLASH, GPU = "FLASH_ATTN", "gfx1151"
CAPPED, SLOPED = {"logits_soft_cap": 1.5}, {"alibi_slopes": SLOPES}
APPLIED = {
    "plain": Case(),
    "window": Case(WINDOWED),
    "shared cache": Case(shares_cache=True),
    "soft cap": Case(CAPPED),
    "ALiBi and a window": Case(WINDOWED | SLOPED),
    "not causal": Case(causal=False),
    "not causal, in a window": Case(WINDOWED, causal=False),
    "an encoder": Case(ENCODER, causal=False),
    "an encoder's window, soft cap and ALiBi": Case(ENCODER | WINDOWED | CAPPED | SLOPED, causal=False),
}
REFUSED = {
    "sinks": (Case({"sinks": SINKS}), "sinks not supported"),
    "ALiBi's root": (Case(SLOPED | {"use_alibi_sqrt": True}), "use_alibi_sqrt"),
    "causal by sequence": (Case(causal=(True, False)), "causal"),
    "an image": (Case(image=True), "multimodal"),
    "a reference window": (Case(reference_window=WINDOW), "R-SWA not supported"),
    "an fp8 cache": (Case(cache_type="fp8"), "kv_cache_dtype not supported"),
    "an output scale": (Case(output_scale=0.5), "output quantization"),
}


def other_refusals():
    backends = vllm("v1.attention.backends.registry").AttentionBackendEnum

    def refusal(**argument):
        config = vllm("v1.attention.selector").AttentionSelectorConfig(
            64, torch.float16, "auto", 16, **argument
        )
        with pytest.raises(ValueError) as error:
            vllm("platforms").current_platform.get_attn_backend_cls(backends[FLASH], config)
        return str(error.value)

    with pytest.raises(AssertionError) as chunks:
        attend(Case(CHUNKS, backend=FLASH))
    with pytest.raises(NotImplementedError) as unequal:
        backends.FLASH_ATTN_DIFFKV.get_class().get_impl_cls()(2, 64, 1.0, 1, None, None, "auto")
    return [refusal(use_batch_invariant=True), refusal(use_dcp=True), str(chunks.value), str(unequal.value)]


@cache
def found():
    def child():
        sys.path.insert(0, str(flash_attn.patched()))
        triton_offline.install(GPU)
        torch.Tensor.is_cuda = True
        vllm("_custom_ops").reshape_and_cache_flash = in_torch.reshape_and_cache_flash
        cases = APPLIED | {name: case for name, (case, _) in REFUSED.items()}
        return outcomes(
            {name: replace(case, backend=FLASH) for name, case in cases.items()}, [other_refusals]
        )

    return rocm_platform.run(source.patched([GPU]), GPU, child, env={"TRITON_INTERPRET": "1"})


@pytest.mark.parametrize("case", APPLIED)
def test_flash_attn_applies_an_argument(case):
    assert_right(found()[case], FLASH)


@pytest.mark.parametrize("case", REFUSED)
def test_flash_attn_refuses_a_term_by_name(case):
    message = found()[case]
    assert message[:8] == "refused:" and REFUSED[case][1] in message, message


def test_flash_attn_refuses_the_modes_that_it_lacks():
    messages = found()["other_refusals"]
    assert not isinstance(messages, str), messages
    for message, name in zip(
        messages, ("batch invariance", "DCP", "Chunked", "Use TRITON_ATTN_DIFFKV"), strict=True
    ):
        assert name in message
