"""Made-up 4-bit checkpoints go through vLLM's own loader and dispatch, and run in the interpreter."""

import gc
import traceback
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch

from dev.emulator import int4_host, rocm_platform
from dev.emulator.int4_vllm import interpreting
from dev.setup import source
from vllm_gfx_card import reference
from vllm_gfx_card.int4_models import FUSED, LAYER, Checkpoint, load, vllm
from vllm_gfx_card.int4_weights import Format

LIMIT = reference.limit(torch.float16)
GPTQ, AWQ = Format("gptq", 128), Format("awq", 128, zeros=True)
ACT_ORDER = Format("gptq", 32, act_order=True)
DENSE = [
    *(GPTQ, Format("gptq", -1), ACT_ORDER, Format("gptq", 128, act_order=True)),
    *(AWQ, Format("awq", 32, zeros=True)),
    Format("compressed-tensors", 128, act_order=True),
    Format("compressed-tensors", 32, zeros=True),
    Format("compressed-tensors", -1, zeros=True),
]
MOE = [GPTQ, AWQ, Format("compressed-tensors", 32), Format("compressed-tensors", 128, zeros=True)]
SMALL_GROUPS = Format("compressed-tensors", 16)
PACKED, EXPANDED, DECODE = ["gfx_int4_gemm"], ["gfx_int4_dequantize"], ["gfx_int4_moe_gemm"] * 2
QKV = "self_attn.qkv_proj"


def activations(tokens, width):
    return reference.normal(tokens, width, seed=tokens).half()


def outcome(ran, compute, exact):
    ran.clear()
    return {"error": reference.error(compute(), exact), "ran": list(ran)}


def linear_layers(form, ran):
    checkpoint = Checkpoint(form)
    model = load(checkpoint, "cpu")

    def run(name, x):
        return outcome(ran, lambda: model.linear(name, x), checkpoint.linear(name, x))

    def large(tokens):
        """Results near fp16's largest value, from activations whose sums go beyond it."""
        x = activations(tokens, 256).double()
        return (x * 60000 / max(x.abs().max(), checkpoint.linear(QKV, x).abs().max())).half()

    return {
        "decode": [run(name, activations(1, checkpoint.inputs(name))) for name in FUSED]
        + [run(QKV, large(2))],
        "prefill": [run(QKV, large(33))],
    }


def moe_layer(form, ran):
    checkpoint = Checkpoint(form, hidden=128, experts=3)
    model, x = load(checkpoint, "cpu"), checkpoint.tokens(3, size=30)
    return outcome(ran, partial(model.moe, x), checkpoint.moe(x))


def expanded_in_parts(ran):
    checkpoint, x = Checkpoint(AWQ, heads=4), activations(33, 256)
    model, kernel = load(checkpoint, "cpu"), vllm("model_executor.kernels.linear.mixed_precision.gfx_int4")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "MAX_EXPANDED_BYTES", 128 * 256 * 2)
        return outcome(ran, lambda: model.linear(QKV, x), checkpoint.linear(QKV, x))


def compiled_once(form, experts, ran):
    """vLLM traces a large batch, and runs that graph on every other with no guard checked."""
    checkpoint = Checkpoint(form, hidden=128, experts=experts)
    model, graphs = load(checkpoint, "cpu"), []
    layer = model.layer.mlp if experts else partial(model.linear, QKV)
    exact = checkpoint.moe if experts else partial(checkpoint.linear, QKV)

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    function = torch.compile(lambda x: layer(x), backend=backend, fullgraph=True, dynamic=False)
    outcomes = []
    for tokens in (7 if experts else 40, 2):
        x = checkpoint.tokens(tokens, size=30)
        torch._dynamo.mark_dynamic(x, 0)
        with model.stepping(tokens):
            outcomes.append(outcome(ran, partial(function, x), exact(x)))
    return {"graphs": graphs, "outcomes": outcomes}


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error)


def refusals(_):
    checkpoint = Checkpoint(ACT_ORDER)
    tensors, name = checkpoint.tensors(), f"{LAYER}.self_attn.k_proj.g_idx"
    shard = torch.nn.Module()
    vllm("model_executor.layers.quantization.utils.gfx_int4_utils").add_group_index(shard, 256, 128, 32)
    return {
        "fused": refusal(lambda: load(checkpoint, "cpu", tensors=tensors | {name: tensors[name].flip(0)})),
        "uneven": refusal(lambda: load(checkpoint, "cpu", tensors=tensors | {name: tensors[name] // 2})),
        "bf16": refusal(lambda: load(checkpoint, "cpu", "bfloat16")),
        "moe": refusal(lambda: load(Checkpoint(ACT_ORDER, experts=2), "cpu")),
        "split": refusal(lambda: shard.g_idx.weight_loader(shard.g_idx, tensors[name])),
    }


def choices(dtype, _):
    """The kernel that each kind of layer has, with nothing run."""
    found = {"cache key": vllm("envs").compile_factors()["VLLM_GFX_STOCK_INT4"]}
    for form in (GPTQ, AWQ):
        layer = load(Checkpoint(form, hidden=128, experts=2), "cpu", dtype).layer
        (method,) = {each.quant_method for each in layer.mlp.modules() if hasattr(each, "w13_weight")}
        kernel = layer.self_attn.qkv_proj.quant_method.kernel
        found[form.method] = [
            kernel and type(kernel).__name__,
            type(method.moe_kernel.fused_experts).__name__,
        ]
    found["act-order"] = refusal(lambda: load(Checkpoint(ACT_ORDER), "cpu", dtype)) is None
    return found


def choices_in_a_build_without_our_operators(ran):
    torch.ops._rocm_C = SimpleNamespace()
    return choices("float16", ran)


def in_vllm(target, cases, env=None):
    """Each case's result, or its traceback, from one process: importing vLLM takes longer than most."""

    def run():
        results = {}
        gc.collect = lambda *_: 0  # The loader calls it twice for each model, at half a second a time.
        with interpreting(target) as ran:
            for name, case in cases.items():
                try:
                    results[name] = case(ran)
                except Exception:
                    results[name] = traceback.format_exc()
        return results

    int4_host.host()
    return rocm_platform.run(source.patched(["gfx906"]), target, run, env=env)


@cache
def on_gfx906():
    cases = {
        **{f"dense {form}": partial(linear_layers, form) for form in (*DENSE, SMALL_GROUPS)},
        **{f"moe {form}": partial(moe_layer, form) for form in MOE},
        "parts": expanded_in_parts,
        "compiled dense": partial(compiled_once, ACT_ORDER, 0),
        "compiled moe": partial(compiled_once, AWQ, 3),
        "refusals": refusals,
        "fp16": partial(choices, "float16"),
        "bf16": partial(choices, "bfloat16"),
        "not built": choices_in_a_build_without_our_operators,
    }
    return in_vllm("gfx906", cases)


def result(name, results=None):
    found = (results or on_gfx906())[name]
    assert not isinstance(found, str), found
    return found


def assert_right(outcomes, kernels):
    assert [each["ran"] for each in outcomes] == [kernels] * len(outcomes)
    assert all(each["error"] <= LIMIT for each in outcomes), outcomes


@pytest.mark.parametrize("form", DENSE, ids=str)
def test_linear_layers_match_the_checkpoint(form):
    assert_right(result(f"dense {form}")["decode"], PACKED)
    assert_right(result(f"dense {form}")["prefill"], EXPANDED)


def test_groups_too_small_for_the_kernel_are_expanded_rather_than_summed_in_fp16():
    steps = result(f"dense {SMALL_GROUPS}")
    assert_right(steps["decode"] + steps["prefill"], EXPANDED)


def test_a_large_layer_is_expanded_in_parts():
    assert_right([result("parts")], EXPANDED * 3)


@pytest.mark.parametrize("form", MOE, ids=str)
def test_moe_decode_matches_the_checkpoint(form):
    assert_right([result(f"moe {form}")], DECODE)


@pytest.mark.parametrize(
    ("layer", "operator", "for_many", "for_few"),
    [
        ("dense", "gfx_int4_linear", EXPANDED, PACKED),
        ("moe", "moe_forward", ["fused_moe_kernel_gptq_awq"] * 2, DECODE),
    ],
)
def test_one_compiled_graph_serves_prefill_and_decode(layer, operator, for_many, for_few):
    (graph,), (many, few) = result(f"compiled {layer}").values()
    assert any(operator in node for node in graph)
    assert_right([many], for_many)
    assert_right([few], for_few)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("fused", "different act-orders"),
        ("uneven", "in groups of 32"),
        ("bf16", "--dtype float16"),
        ("moe", "desc_act=True"),
        ("split", "tensor parallelism"),
    ],
)
def test_an_act_order_that_cannot_be_served_is_refused(case, cause):
    assert cause in result("refusals")[case]


OURS = {
    "cache key": False,
    "gptq": ["GfxInt4LinearKernel", "GfxInt4Experts"],
    "awq": ["GfxInt4LinearKernel", "GfxInt4Experts"],
    "act-order": True,
}
STOCK = {
    "cache key": False,
    "gptq": ["TritonW4A16LinearKernel", "TritonWNA16Experts"],
    "awq": [None, "TritonWNA16Experts"],
    "act-order": False,
}


def test_what_the_kernels_do_not_support_keeps_its_stock_kernel():
    assert result("fp16") == OURS
    assert result("not built") == STOCK
    assert [result("bf16")[method][0] for method in ("gptq", "awq")] == ["TritonW4A16LinearKernel", None]


@pytest.mark.parametrize(
    ("gpu", "env", "expected"),
    [
        ("gfx906", {"VLLM_GFX_STOCK_INT4": "1"}, STOCK | {"cache key": True}),
        ("gfx1030", {"VLLM_GFX_STOCK_INT4": "0"}, OURS),
        ("gfx908", {}, STOCK),
        pytest.param("gfx942", {}, STOCK, marks=pytest.mark.slow),
        pytest.param("gfx906", {"VLLM_BATCH_INVARIANT": "1"}, STOCK, marks=pytest.mark.slow),
    ],
    ids=["switch", "gfx1030", "gfx908", "gfx942", "batch-invariant"],
)
def test_the_choice_follows_the_gpu_and_the_switch(gpu, env, expected):
    assert result("choices", in_vllm(gpu, {"choices": partial(choices, "float16")}, env)) == expected
