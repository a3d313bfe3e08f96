"""VLLM_GFX_ROUND_TO_INT8, and what it costs."""

from functools import cache, partial
from unittest import mock

import pytest
import torch

from dev.fake_gpu.layers import run_cases
from dev.setup import small_models
from dev.setup.workspace import ROOT
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import LAYER, GptOss, load, vllm
from vllm_gfx_card.quantized_weights import MXFP4
from vllm_gfx_hardware import choice
from vllm_gfx_kernels.quantized import rounding


def restored(weight):
    codes, scales = rounding.to_int8(weight, group := rounding.group_of(weight))
    return (codes.double() - 128) * scales.double().repeat_interleave(group, 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("columns", "group"), [(256, 128), (576, 64), (96, 32)])
def test_each_weight_is_within_half_a_step(columns, group, dtype, monkeypatch):
    monkeypatch.setattr(rounding, "ROWS_AT_ONCE", 8)
    weight = (reference.normal(20, columns, seed=0) * torch.logspace(-9, 2, 20)[:, None]).to(dtype)
    weight[3] = 0
    steps = rounding.to_int8(weight, group)[1].double().repeat_interleave(group, 1)
    assert ((restored(weight) - weight.double()).abs() <= 0.51 * steps).all()
    assert (steps.amax(1) <= weight.abs().amax(1) / 126 + (2**-23 if dtype == torch.float16 else 1e-30)).all()
    assert rounding.group_of(weight) == group


def test_a_shape_that_the_kernels_do_not_take_is_left():
    assert rounding.group_of(torch.ones(8, 72).half()) is None


def load_all(checkpoint, **given):
    """These layers are so small that they would keep their bits."""
    with mock.patch("vllm_gfx_kernels.quantized.adapter.at_load.MOST_KEPT_ROWS", 0):
        return load(checkpoint, "cpu", **given)


def kept(variable, _):
    """The layers that are rounded, and those that would be if they were large."""
    checkpoint = GptOss(MXFP4, hidden=128, experts=4, dtype=torch.bfloat16)
    with mock.patch.dict("os.environ", {choice.ROUNDING: "0", variable: "1"}):
        models = load(checkpoint, "cpu").whole, load_all(checkpoint).whole
    return [
        [name.rpartition(".")[2] for name, each in model.named_modules() if hasattr(each, "rounded")]
        for model in models
    ]


def offloaded(_):
    from vllm_gfx_kernels.quantized.adapter import at_load

    with mock.patch.dict("os.environ", {choice.ROUNDING: "0"}):
        models = [load(GptOss(MXFP4, hidden=128, experts=4, dtype=torch.bfloat16), "cpu") for _ in range(2)]
    models[0].layer.attn.qkv_proj.weight._vllm_is_uva_offloaded = True
    for each in models:
        at_load.round_layers(each.whole)
    return [hasattr(each.layer.attn.qkv_proj, "rounded") for each in models]


def gpt_oss(ran):
    checkpoint = GptOss(MXFP4, hidden=128, experts=4, dtype=torch.bfloat16)
    weight, x = (
        reference.normal(128, 128, seed=0).bfloat16() / 11,
        reference.normal(2, 128, seed=1).bfloat16(),
    )
    given = {"lm_head.weight": weight[:64].clone(), f"{LAYER}.self_attn.o_proj.weight": weight}
    given[f"{LAYER}.self_attn.o_proj.bias"] = torch.ones(128).bfloat16()
    model = load_all(checkpoint, tensors=checkpoint.tensors() | given)
    exact = x.double() @ weight.double().T
    errors = (
        reference.error(model.layer.attn.o_proj(x)[0], exact + 1),
        reference.error(model.whole.compute_logits(x), exact[:, :64]),
    )
    rounded = [
        name.rpartition(".")[2] for name, each in model.whole.named_modules() if hasattr(each, "rounded")
    ]
    return {"rounded": sorted(rounded), "error": max(errors), "ran": ran.count("gfx_quantized_few")}


def readers(_):
    """What becomes of vLLM's other uses of a rounded layer."""
    target, draft = (load_all(GptOss(MXFP4, hidden=128, experts=4, dtype=torch.bfloat16)).whole for _ in "td")
    draft.has_own_lm_head = True
    share = vllm("v1.worker.gpu.spec_decode.eagle.utils").share_target_lm_head
    weight, failures = target.lm_head.weight, []
    for read in (lambda: weight[:2], lambda: weight.float(), lambda: torch.cat([weight])):
        with pytest.raises((AttributeError, TypeError)) as caught:
            read()
        failures.append(str(caught.value))
    return {
        "shares": share(draft, target.lm_head, None) is not None,
        "failures": failures,
        "type": str(weight.dtype),
    }


@cache
def results():
    cases = {
        "gpt-oss": gpt_oss,
        "readers": readers,
        "offloaded": offloaded,
        "fast": partial(kept, choice.FAST),
    }
    return run_cases("gfx906", cases, {choice.ROUNDING: " True"})


def result(name):
    found = results()[name]
    assert not isinstance(found, str), found
    return found


def test_fast_leaves_the_head_and_small_layers_their_bits():
    assert result("fast") == [["qkv_proj"], ["qkv_proj", "o_proj"]]


def test_an_offloaded_layer_stays_off_the_gpu():
    assert result("offloaded") == [False, True]


def test_a_draft_keeps_its_own_head():
    assert not result("readers")["shares"]


def test_a_rounded_weight_cannot_be_read():
    found = result("readers")
    assert found["type"] == "torch.bfloat16"
    assert all("ROUND" in each.upper() for each in found["failures"])


def test_the_switch_rounds_what_is_left_in_16_bits():
    found = result("gpt-oss")
    assert (found["rounded"], found["ran"]) == (["lm_head", "o_proj", "qkv_proj"], 2)
    assert found["error"] < reference.limit(torch.bfloat16)


@pytest.mark.slow
@pytest.mark.network
def test_smollm2s_perplexity_hardly_moves():
    import transformers

    name = small_models.download()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    tokens = torch.tensor(
        [transformers.AutoTokenizer.from_pretrained(name).encode((ROOT / "LICENSE").read_text())[:1024]]
    )
    before = float(model(tokens, labels=tokens).loss.exp())
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(restored(layer.weight.half()).float(), False)
    after = float(model(tokens, labels=tokens).loss.exp())
    print(f"perplexity {before:.3f}, and {after:.3f} when rounded")
    assert before != after < 1.01 * before
