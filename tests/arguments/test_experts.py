"""4-bit experts with biases, adapters and the rest, from vLLM's loader to gfx906's machine code, against float64."""

from dataclasses import replace
from functools import cache, partial
from unittest import mock

import pytest
import torch

from dev.fake_gpu.layers import REACHABLE, run_cases
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import LAYER, Checkpoint, GptOss, load, vllm
from vllm_gfx_card.quantized_weights import FP8_BLOCKS, GPTQ, Format

SIZE, EXPERTS, RANK = 128, 3, 8
TENSORS = Format("compressed-tensors", 32)
DECODE, TILES, TRITON = "gfx_quantized_few", "gfx_quantized_many", "fused_moe_kernel_gptq_awq"
TOKENS = {DECODE: 2, TILES: 7, TRITON: 7}
PROJECTIONS = ("gate", "down", "up")  # As set_lora takes them.


def mixture(x, expert, choices, shares):
    outputs = torch.stack([expert(index, x.double()) for index in range(EXPERTS)], dim=1)
    return (outputs[torch.arange(len(x))[:, None], choices] * shares[..., None]).sum(1)


def routed(x, count=2):
    logits, choices = x[:, :EXPERTS].float().topk(count)
    return choices, logits.softmax(-1)


def experts_method(layer):
    (holder,) = [each for each in layer.modules() if hasattr(each, "w13_weight")]
    return holder, holder.quant_method


@cache
def gpt_oss(form=TENSORS):
    checkpoint = GptOss(form, hidden=SIZE, experts=EXPERTS)
    return checkpoint, load(checkpoint, "cpu")


def biases(tokens):
    checkpoint, model = gpt_oss()
    x = checkpoint.tokens(tokens)
    with model.stepping(tokens):
        out = model.layer.mlp.experts(hidden_states=x, router_logits=x[:, :EXPERTS].contiguous())
    return reference.error(out, mixture(x, checkpoint.expert, *routed(x)))


def biases_of(tokens, choices, shares, expert_map=None, on_input=False):
    checkpoint, model = gpt_oss()
    (layer, method), x = experts_method(model.layer), checkpoint.tokens(tokens)
    operands = x, layer.w13_weight, layer.w2_weight, shares, choices.int()
    with model.stepping(tokens):
        out = method.moe_kernel.apply(*operands, layer.activation, EXPERTS, expert_map, on_input)
    if on_input:
        x, shares = x * shares.half(), torch.ones_like(shares)
    if expert_map is not None:
        choices, shares = expert_map[choices], shares * (expert_map[choices] >= 0)
    return reference.error(out, mixture(x, checkpoint.expert, choices, shares))


def biases_of_experts_that_are_elsewhere(tokens):
    choices = torch.tensor([[0, 1], [1, 2]]).repeat(tokens, 1)[:tokens]
    return biases_of(tokens, choices, torch.full((tokens, 2), 0.5), torch.tensor([1, -1, 0]).int())


def biases_with_the_routers_weight_on_the_input(tokens):
    choices = torch.arange(2 * tokens)[:, None] % EXPERTS
    return biases_of(2 * tokens, choices, torch.full((2 * tokens, 1), 0.5), on_input=True)


def qwen_expert(checkpoint, index, x, adapter):
    def project(name, x):
        return x @ checkpoint.matrices[f"mlp.experts.{index}.{name}_proj"].exact().T + adapter(name, index, x)

    gate, up = project("gate", x), project("up", x)
    return project("down", torch.nn.functional.silu(gate) * up)


def an_adapter(tokens, on_experts=True, form=GPTQ):
    """Every other token has it. One for attention alone leaves the experts' slot empty."""
    checkpoint = Checkpoint(form, hidden=SIZE, head_size=128, experts=EXPERTS)
    model, x, has_it = load(checkpoint, "cpu"), checkpoint.tokens(tokens), (torch.arange(tokens) + 1) % 2
    a = (reference.normal(3, EXPERTS, RANK, SIZE, seed=1) / SIZE**0.5).half()
    b = (reference.normal(3, EXPERTS, SIZE, RANK, seed=2) / RANK**0.5).half()
    settings = vllm("config.lora").LoRAConfig(max_lora_rank=RANK, max_loras=1, lora_dtype=torch.float16)
    with vllm("config").set_current_vllm_config(model.config):
        layer = vllm("lora.layers.fused_moe").FusedMoEWithLoRA(model.layer.mlp.experts)
        layer.create_lora_weights(1, settings, model.config.model_config.hf_config)
        punica = vllm("lora.punica_wrapper.punica_gpu").PunicaWrapperGPU(16, 8, "cpu", lora_config=settings)
    layer.set_mapping(punica)
    if on_experts:
        layer.set_lora(0, list(a), list(b))
    REACHABLE[:] = (
        *layer.w13_lora_a_stacked,
        *layer.w13_lora_b_stacked,
        *layer.w2_lora_a_stacked,
        *layer.w2_lora_b_stacked,
    )
    punica.update_metadata(vllm("lora.layers").LoRAMapping(has_it.tolist(), has_it.tolist()), [1], 1, 64)
    model.layer.mlp.experts = layer

    def adapter(name, index, x):
        first, second = (each[PROJECTIONS.index(name), index].double() for each in (a, b))
        return x @ first.T @ second.T * has_it[:, None] * on_experts

    return reference.error(
        model.moe(x), mixture(x, partial(qwen_expert, checkpoint, adapter=adapter), *routed(x))
    )


def an_adapter_for_attention_alone(tokens):
    return an_adapter(tokens, on_experts=False)


CASES = {
    case.__name__.replace("_", " "): case
    for case in (
        biases,
        biases_of_experts_that_are_elsewhere,
        biases_with_the_routers_weight_on_the_input,
        an_adapter,
        an_adapter_for_attention_alone,
    )
}


def refusals():
    def refusal(action):
        with pytest.raises(NotImplementedError) as error:
            action()
        return str(error.value)

    checkpoint, name = Checkpoint(GPTQ, hidden=SIZE, experts=EXPERTS), f"{LAYER}.mlp.experts.0.down_proj.bias"
    load(checkpoint, "cpu", tensors=checkpoint.tensors() | {name: torch.zeros(SIZE).half()})
    biased = checkpoint.tensors() | {name: torch.ones(SIZE).half()}
    return [refusal(lambda: gpt_oss(GPTQ)), refusal(lambda: load(checkpoint, "cpu", tensors=biased))]


def on_gfx1100():
    """Its HIP kernel is only asked, and not run."""
    rdna3 = vllm("model_executor.layers.fused_moe.experts.rdna3_moe")
    rdna3.Rdna3WNA16Experts._supports_current_device = staticmethod(lambda: True)
    checkpoint, weighted = Checkpoint(TENSORS, hidden=SIZE, experts=EXPERTS), []
    rdna3.ops.moe_gptq_gemm_rdna3 = lambda *arguments, **_: weighted.append(arguments[11])
    rdna3.ops.gptq_shuffle = lambda *_: None
    model = load(checkpoint, "cpu")
    layer, method = experts_method(model.layer)
    operands = (
        checkpoint.tokens(1),
        layer.w13_weight,
        layer.w2_weight,
        torch.ones(1, 1),
        torch.zeros(1, 1).int(),
    )
    with model.stepping(1):
        method.moe_kernel.apply(*operands, layer.activation, EXPERTS, None, True)
    gpt_oss.cache_clear()
    chosen = [
        type(each.moe_kernel.fused_experts).__name__
        for each in (method, experts_method(gpt_oss()[1].layer)[1])
    ]
    return {"chosen": chosen, "weighted": weighted}


def prefills_on_gfx1100():
    """Whether 256 tokens take the kernel that applies SiLU itself, with no limit and with one."""
    rdna3 = vllm("model_executor.layers.fused_moe.experts.rdna3_moe")
    checkpoint, fused = Checkpoint(TENSORS, hidden=SIZE, experts=EXPERTS), []
    with (
        mock.patch.object(rdna3, "rdna3_moe_kernel_available", lambda: True),
        mock.patch.object(rdna3, "rdna3_moe_wmma_available", lambda: True),
        mock.patch.multiple(rdna3.ops, moe_gptq_gemm_rdna3=mock.DEFAULT, gptq_shuffle=mock.DEFAULT),
    ):
        model = load(checkpoint, "cpu")
        layer, method = experts_method(model.layer)
        experts = method.moe_kernel.fused_experts
        routing = torch.ones(256, 1), torch.zeros(256, 1).int()
        operands = checkpoint.tokens(256), layer.w13_weight, layer.w2_weight, *routing
        for limit in (None, 7.0):
            experts.activation_config = replace(experts.activation_config, clamp_limit=limit)
            with mock.patch.object(rdna3.ops, "moe_q4_wmma_gemm_rdna3") as kernel, model.stepping(256):
                experts.activation = mock.Mock()
                method.moe_kernel.apply(*operands, layer.activation, EXPERTS, None, False)
            fused.append([kernel.called, experts.activation.called])
    return fused


@cache
def results(kernel):
    cases = {name: partial(case, TOKENS[kernel]) for name, case in CASES.items()}
    if kernel == DECODE:
        cases |= {"fp8": partial(an_adapter, 2, form=FP8_BLOCKS), "refusals": refusals}
    if kernel == TRITON:
        cases["gfx1100"] = on_gfx1100
    told = {name: lambda ran, case=case: (case(), list(ran)) for name, case in cases.items()}
    return run_cases("gfx906", told, {"VLLM_GFX_STOCK_INT4": str(int(kernel == TRITON))})


def result(name, kernel=DECODE):
    found = results(kernel)[name]
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    return found


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kernel", TOKENS)
def test_an_argument_is_applied(kernel, case):
    error, ran = result(case, kernel)
    assert [name for name in ran if name in TOKENS] == [kernel] * 2
    assert error < reference.limit(torch.float16)


def test_an_adapter_is_applied_to_fp8_experts():
    error, ran = result("fp8")
    assert (ran.count(DECODE), error < reference.limit(torch.float16)) == (2, True)


def test_a_bias_that_a_format_cannot_load_is_refused_unless_it_is_zero():
    (declared, undeclared), _ = result("refusals")
    assert "cannot load their biases" in declared
    assert "down_proj.bias is not zero" in undeclared


def test_gfx1100s_kernel_gets_no_biases_and_no_second_router_weight():
    found, _ = result("gfx1100", TRITON)
    assert found == {"chosen": ["Rdna3WNA16Experts", "TritonWNA16Experts"], "weighted": [False, False]}


def test_gfx1100s_prefill_kernel_gets_no_clamped_activation():
    found = run_cases("gfx1100", {"": lambda ran: prefills_on_gfx1100()}, {"VLLM_GFX_STOCK_INT4": "1"})[""]
    assert found == [[True, False], [False, True]]
