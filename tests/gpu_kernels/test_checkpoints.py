"""Synthetic quantised checkpoints go through vLLM's own loader and dispatch, and run in the interpreter."""

from dataclasses import dataclass, replace
from functools import cache, partial

import pytest
import torch

from dev.fake_gpu.layers import run_cases
from gpu_kernels.fp4_exports import EXPORTS
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import FUSED, LAYER, Checkpoint, GptOss, load, vllm
from vllm_gfx_card.quantized_weights import (
    AWQ,
    DENSE_MXFP4,
    FP8_BLOCKS,
    FP8_CHANNELS,
    GPTQ,
    MXFP4,
    W8A16,
    Format,
    Kind,
)
from vllm_gfx_kernels.quantized import geometry, launch

HALF, BF16 = torch.float16, torch.bfloat16
ACT_ORDER, GPTQ8 = Format("gptq", 32, act_order=True), Format("gptq", 128, kind=Kind.INT8)
EIGHT_BITS = [GPTQ8, W8A16, FP8_BLOCKS, FP8_CHANNELS]
DENSE = [
    *((form, HALF) for form in (GPTQ, Format("gptq", -1), ACT_ORDER, AWQ, Format("awq", 32, zeros=True))),
    (Format("compressed-tensors", 128, act_order=True), HALF),
    (Format("compressed-tensors", 32, zeros=True), HALF),
    (Format("compressed-tensors", -1, zeros=True), HALF),
    *((form, HALF) for form in EIGHT_BITS),
    *(
        (form, BF16)
        for form in (AWQ, ACT_ORDER, Format("compressed-tensors", -1, kind=Kind.INT8), FP8_BLOCKS)
    ),
]
MOE = [
    *((form, HALF) for form in (GPTQ, AWQ, Format("compressed-tensors", 128, zeros=True), *EIGHT_BITS)),
    *((form, BF16) for form in (AWQ, Format("compressed-tensors", 32), FP8_BLOCKS, MXFP4)),
]
FP4 = [DENSE_MXFP4, *EXPORTS]
DENSE += [(Format("compressed-tensors", 16), HALF), *((form, BF16) for form in FP4)]
MOE += [(form, BF16) for form in FP4]
FEW, EXPANDED = ["gfx_quantized_few"], ["gfx_quantized_expand"]
TILES, DECODE = ["gfx_quantized_prepare", "gfx_quantized_many"], FEW * 2
QKV = "self_attn.qkv_proj"
small = partial(Checkpoint, head_size=128)


def activations(tokens, width, dtype=HALF):
    return reference.normal(tokens, width, seed=tokens).to(dtype)


def outcome(ran, compute, exact):
    ran.clear()
    result = compute()
    share = reference.error(result, exact) / reference.limit(result.dtype)
    return {"share of the limit": share, "ran": list(ran)}


def linear_layers(form, dtype, ran):
    checkpoint = small(form, dtype=dtype)
    model = load(checkpoint, "cpu")

    def run(name, x):
        return outcome(ran, lambda: model.linear(name, x), checkpoint.linear(name, x))

    def large(tokens):
        """Results near fp16's largest value or far beyond, from activations whose sums go beyond that."""
        x, most = activations(tokens, 256).double(), 60000 if dtype == HALF else 1e9
        return (x * most / max(x.abs().max(), checkpoint.linear(QKV, x).abs().max())).to(dtype)

    decode = [run(name, activations(1, checkpoint.inputs(name), dtype)) for name in FUSED]
    steps = {"decode": [*decode, run(QKV, large(2))]}
    for step, kernel in {"batch": "many", "prefill": "expand"}.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(geometry, "kernel", lambda *_, kernel=kernel: kernel)
            steps[step] = [run(QKV, large(13))]
    return steps


def moe_layer(form, dtype, ran):
    checkpoint = (GptOss if form == MXFP4 else small)(form, hidden=256, experts=3, dtype=dtype)
    model = load(checkpoint, "cpu")
    steps = (checkpoint.tokens(tokens, size=3) for tokens in (3, 7))
    return [outcome(ran, partial(model.moe, x), checkpoint.moe(x)) for x in steps]


def expanded_in_parts(form, ran):
    checkpoint, x = small(form, heads=1), activations(257, 256)
    model = load(checkpoint, "cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "MOST_EXPANDED_BYTES", 128 * 256 * 2)
        return outcome(ran, lambda: model.linear(QKV, x), checkpoint.linear(QKV, x))


def compiled_once(form, experts, ran):
    """vLLM traces a large batch, and runs that graph on every other with no guard checked."""
    checkpoint = small(form, hidden=128, experts=experts)
    model, graphs = load(checkpoint, "cpu"), []
    layer = model.layer.mlp if experts else partial(model.linear, QKV)
    exact = checkpoint.moe if experts else partial(checkpoint.linear, QKV)

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    function = torch.compile(lambda x: layer(x), backend=backend, fullgraph=True, dynamic=False)
    outcomes = []
    for tokens in (7 if experts else 257, 2):
        x = checkpoint.tokens(tokens, size=30)
        torch._dynamo.mark_dynamic(x, 0)
        with model.stepping(tokens):
            outcomes.append(outcome(ran, partial(function, x), exact(x)))
    return {"graphs": graphs, "outcomes": outcomes}


RELOADED = {
    # K and V are narrow, so that a g_idx which is counted thrice would end the layer before V has come.
    "act-order": Checkpoint(ACT_ORDER, hidden=1024, heads=2, head_size=32),
    **{str(form): small(form, experts=2) for form in (GPTQ, AWQ, FP8_BLOCKS)},
}


def reloaded(checkpoint, ran):
    x = checkpoint.tokens(1)
    tensors = checkpoint.tensors()
    model = load(
        checkpoint,
        "cpu",
        tensors={name: each.clone().zero_() if "scale" in name else each for name, each in tensors.items()},
    )
    reload = vllm("model_executor.model_loader.reload")
    with vllm("config").set_current_vllm_config(model.config):
        reload.initialize_layerwise_reload(model.whole)
        model.whole.load_weights(sorted(tensors.items(), key=lambda item: item[0].endswith("v_proj.bias")))
        reload.finalize_layerwise_reload(model.whole, model.config.model_config)
    found = [outcome(ran, lambda: model.linear(QKV, x), checkpoint.linear(QKV, x))]
    return found + ([outcome(ran, lambda: model.moe(x), checkpoint.moe(x))] if checkpoint.experts else [])


@dataclass(frozen=True)
class WithRule(Checkpoint):
    """A rule of GPTQModel's gives the MLP, or the experts, a format of their own."""

    own: Format = GPTQ8

    def config(self):
        config, rule = super().config(), {"bits": self.own.kind.bits, "group_size": self.own.group}
        config["quantization_config"]["dynamic"] = {r"+:.*mlp\..*": rule}
        return config

    def tensors(self):
        own = self.of_rule().tensors()
        return super().tensors() | {name: each for name, each in own.items() if ".mlp." in name}

    def of_rule(self):
        return Checkpoint(self.own, experts=self.experts)


RULES = {
    "8 bits in act-order": WithRule(ACT_ORDER, own=replace(ACT_ORDER, kind=Kind.INT8)),
    "experts in 8 bits": WithRule(GPTQ, experts=2),
    "experts in larger groups": WithRule(Format("gptq", 32), experts=2, own=GPTQ),
}


def with_rule(checkpoint, ran):
    model, own, x = load(checkpoint, "cpu"), checkpoint.of_rule(), checkpoint.tokens(2)
    if checkpoint.experts:
        return outcome(ran, lambda: model.moe(x), own.moe(x))
    return outcome(ran, lambda: model.linear("mlp.gate_up_proj", x), own.linear("mlp.gate_up_proj", x))


@dataclass(frozen=True)
class ByTensor(Checkpoint):
    """FP8 with one scale for each matrix, and the same one where vLLM fuses them."""

    def config(self):
        return super().config() | {
            "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}
        }

    def matrix(self, *shape, seed):
        made = super().matrix(*shape, seed=seed)
        return replace(made, scales=torch.full_like(made.scales, 2**-11))

    def tensors(self):
        return {
            name: each[0, 0].clone() if "scale" in name else each for name, each in super().tensors().items()
        }


READ_BACK = {
    "fp8 by tensor": ByTensor(FP8_CHANNELS, head_size=128),
    **{str(form): small(form) for form in (FP8_CHANNELS, FP8_BLOCKS, AWQ, ACT_ORDER, W8A16)},
}


def read_back(checkpoint, ran):
    """As MLA reads kv_b_proj. This layer is square, so its shape would not show that it was turned round."""
    name, model = "self_attn.o_proj", load(checkpoint, "cpu")
    read = vllm("model_executor.layers.quantization.utils.quant_utils").get_and_maybe_dequant_weights
    x = activations(2, 256)
    return [
        outcome(ran, lambda: read(model.layer.get_submodule(name), HALF), checkpoint.matrices[name].exact()),
        outcome(ran, lambda: model.linear(name, x), checkpoint.linear(name, x)),
    ]


def refusal(action):
    try:
        action()
    except (ValueError, NotImplementedError) as error:
        return str(error)


def refusals(_):
    from vllm_gfx_kernels.quantized.adapter import act_order, linear

    checkpoint = Checkpoint(ACT_ORDER)
    tensors, name = checkpoint.tensors(), f"{LAYER}.self_attn.q_proj.g_idx"
    shard = torch.nn.Module()
    act_order.add_index(shard, linear.GfxIntegerLinearKernel, 1, 128, 32)
    return {
        "fused": refusal(lambda: load(checkpoint, "cpu", tensors=tensors | {name: tensors[name].flip(0)})),
        "uneven": refusal(lambda: load(checkpoint, "cpu", tensors=tensors | {name: tensors[name] // 2})),
        "moe": refusal(lambda: load(Checkpoint(ACT_ORDER, experts=2), "cpu")),
        "split": refusal(lambda: shard.g_idx.weight_loader(shard.g_idx, tensors[name])),
    }


def choices(_):
    """The kinds of layer that have a kernel of ours, with nothing run."""
    ours = ["cache key"] if vllm("envs").compile_factors()["VLLM_GFX_STOCK_INT4"] else []

    vllm("_custom_ops").gptq_shuffle = lambda *_: None

    def look(form):
        layer = load(
            (GptOss if form == MXFP4 else small)(form, hidden=128, experts=2, dtype=BF16), "cpu"
        ).layer
        for each in layer.modules():
            method = vars(getattr(each, "quant_method", each))
            kernels = (
                method.get("kernel"),
                method.get("fp8_linear"),
                getattr(method.get("moe_kernel"), "fused_experts", None),
            )
            ours.extend(
                f"{form.method} {type(kernel).__name__[3:]}"
                for kernel in kernels
                if "Gfx" in str(type(kernel))
            )

    for form in (AWQ, ACT_ORDER, FP8_BLOCKS, MXFP4):
        try:
            look(form)
        except Exception:  # What stock does on this chip is not tested here.
            assert form != AWQ
    return sorted(set(ours))


@cache
def on_gfx906():
    cases = {
        **{f"dense {form} {dtype}": partial(linear_layers, form, dtype) for form, dtype in DENSE},
        **{f"moe {form} {dtype}": partial(moe_layer, form, dtype) for form, dtype in MOE},
        **{f"parts {form}": partial(expanded_in_parts, form) for form in (AWQ, FP8_BLOCKS)},
        "compiled dense": partial(compiled_once, ACT_ORDER, 0),
        "compiled fp8": partial(compiled_once, FP8_BLOCKS, 0),
        "compiled moe": partial(compiled_once, AWQ, 3),
        **{f"rule {name}": partial(with_rule, each) for name, each in RULES.items()},
        **{f"read {name}": partial(read_back, each) for name, each in READ_BACK.items()},
        **{f"reloaded {name}": partial(reloaded, each) for name, each in RELOADED.items()},
        "refusals": refusals,
        "choices": choices,
    }
    return run_cases("gfx906", cases)


def result(name, results=None):
    found = (results or on_gfx906())[name]
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    return found


def assert_right(outcomes, kernels):
    assert [each["ran"] for each in outcomes] == [kernels] * len(outcomes)
    assert all(each["share of the limit"] <= 1 for each in outcomes), outcomes


@pytest.mark.parametrize(("form", "dtype"), DENSE, ids=str)
def test_linear_layers_match_the_checkpoint(form, dtype):
    steps = result(f"dense {form} {dtype}")
    assert_right(steps["decode"], FEW)
    assert_right(steps["batch"], TILES)
    assert_right(steps["prefill"], EXPANDED)


@pytest.mark.parametrize("form", [AWQ, FP8_BLOCKS], ids=str)
def test_a_large_layer_is_expanded_in_parts(form):
    assert_right([result(f"parts {form}")], EXPANDED * 3)


@pytest.mark.parametrize(("form", "dtype"), MOE, ids=str)
def test_experts_match_the_checkpoint(form, dtype):
    decode, prefill = result(f"moe {form} {dtype}")
    assert_right([decode], DECODE)
    assert_right([prefill], TILES * 2)


@pytest.mark.parametrize(
    ("layer", "operator", "for_many", "for_few"),
    [
        ("dense", "quantized_linear", EXPANDED, FEW),
        ("fp8", "quantized_linear", EXPANDED, FEW),
        ("moe", "moe_forward", TILES * 2, DECODE),
    ],
)
def test_one_compiled_graph_serves_prefill_and_decode(layer, operator, for_many, for_few):
    (graph,), (many, few) = result(f"compiled {layer}").values()
    assert any(operator in node for node in graph)
    assert_right([many], for_many)
    assert_right([few], for_few)


@pytest.mark.parametrize("name", RULES)
def test_a_dynamic_rule_is_followed(name):
    assert_right([result(f"rule {name}")], DECODE if RULES[name].experts else FEW)


@pytest.mark.parametrize("name", READ_BACK)
def test_vllm_reads_the_checkpoints_weights_back_from_a_layer(name):
    weights, product = result(f"read {name}")
    assert weights["share of the limit"] <= 1
    assert_right([product], FEW)


@pytest.mark.parametrize("name", RELOADED)
def test_a_reload_repacks_the_new_weights(name):
    linear, *experts = result(f"reloaded {name}")
    assert_right([linear], FEW)
    assert_right(experts, DECODE)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("fused", "different act-orders"),
        ("uneven", "in groups of 32"),
        ("moe", "desc_act=True"),
        ("split", "tensor parallelism"),
    ],
)
def test_an_act_order_that_cannot_be_served_is_refused(case, cause):
    assert cause in result("refusals")[case]


INTEGERS = {"awq IntegerLinearKernel", "awq IntegerExperts"}
FLOATS = {"fp8 Fp8LinearKernel", "fp8 Fp8Experts", "mxfp4 Mxfp4Experts"}
OFF = dict.fromkeys(("VLLM_GFX_STOCK_INT4", "VLLM_GFX_STOCK_FP8", "VLLM_GFX_STOCK_MXFP4"), "1")


def test_gfx906_has_every_kernel():
    assert set(result("choices")) == INTEGERS | FLOATS


@pytest.mark.parametrize(
    ("gpu", "env", "expected"),
    [
        ("gfx906", OFF, {"cache key"}),
        ("gfx1151", {}, INTEGERS | FLOATS),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("gfx1030", {"VLLM_GFX_STOCK_INT4": "0"}, INTEGERS | FLOATS),
                ("gfx1201", {}, {*INTEGERS, "mxfp4 Mxfp4Experts"}),
                ("gfx908", {}, FLOATS),
                ("gfx90a", {}, {"fp8 Fp8LinearKernel", "fp8 Fp8Experts"}),
                ("gfx942", {}, set()),
                ("gfx906", {"VLLM_BATCH_INVARIANT": "1"}, set()),
            ]
        ),
    ],
    ids=["switches", "gfx1151", "gfx1030", "gfx1201", "gfx908", "gfx90a", "gfx942", "batch-invariant"],
)
def test_the_choice_follows_the_gpu_and_the_switch(gpu, env, expected):
    assert set(result("choices", run_cases(gpu, {"choices": choices}, env))) == expected


def fp8_kernel(_):
    method = load(small(FP8_CHANNELS, dtype=BF16), "cpu").layer.get_submodule(QKV).scheme
    return [type(method.fp8_linear).__name__]


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "kind"), [("gfx1201", "ChannelWise"), ("gfx950", "RowWise")])
def test_only_instinct_cards_take_torchs_row_wise_product(gpu, kind):
    assert result("", run_cases(gpu, {"": fp8_kernel})) == [f"{kind}TorchFp8LinearKernel"]
