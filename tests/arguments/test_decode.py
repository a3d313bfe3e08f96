"""A MoE layer's decode, from vLLM's loader to the machine code: what it launches, and that no argument is lost."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import pairwise
from unittest import mock

import pytest
import torch
from torch.nn.functional import gelu, silu
from torch.utils._python_dispatch import TorchDispatchMode

from dev.counts.step.tally import Tally
from dev.fake_gpu.layers import run_cases
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import Checkpoint, GptOss, Unquantised, WithSharedExpert, load, vllm
from vllm_gfx_card.quantized_weights import AWQ, MXFP4
from vllm_gfx_hardware import choice
from vllm_gfx_kernels.quantized import mixture

SIZE, EXPERTS = 128, 4
SHAPE = {"hidden": SIZE, "head_size": 128, "experts": EXPERTS}
QWEN, PLAIN = WithSharedExpert(AWQ, **SHAPE), Checkpoint(AWQ, **SHAPE)
UP = DOWN = "quantized_few"
FUSED = ["mm", "topk_softmax", UP, DOWN, "add"]  # On CPU tensors, vLLM leaves the router's product to torch.


class AllQuantised(WithSharedExpert):
    """The shared expert is in 4 bits too, and only its gate is not."""

    def config(self):
        config = super().config()
        config["quantization_config"]["modules_to_not_convert"] = ["shared_expert_gate", "mlp.gate"]
        return config

    @cached_property
    def matrices(self):
        own = {
            f"mlp.{name}": self.matrix(*each.shape, seed=len(name))
            for name, each in WithSharedExpert.plain.func(self).items()
            if "proj" in name
        }
        return Checkpoint.matrices.func(self) | own

    @cached_property
    def plain(self):
        own = WithSharedExpert.plain.func(self)
        return {
            name: self.matrices[f"mlp.{name}"].exact() if "proj" in name else each
            for name, each in own.items()
        }

    def tensors(self):
        return {name: each for name, each in super().tensors().items() if not name.endswith("proj.weight")}


class Launches(TorchDispatchMode):
    """Each operator that a card would launch a kernel for: ours, vLLM's and torch's."""

    def __init__(self):
        super().__init__()
        self.names, self.rounded = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, named = func.overloadpacket.__name__, kwargs or {}
        if func.namespace == "vllm":  # It is written in Python.
            with self:
                return func._op_dk(torch.DispatchKey.CPU, *args, **named)
        if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:
                return func.decompose(*args, **named)
        if func.namespace != "aten" or Tally.launches(func, name):
            self.names.append(name)
        if name in (UP, "quantized_many"):
            self.rounded += args[[each.name for each in func._schema.arguments].index("rounds")]
        return func(*args, **named)


@cache
def loaded(checkpoint):
    return load(checkpoint, "cpu")


def outcome(checkpoint=QWEN, tokens=3, exact=None, change=None):
    x, model = checkpoint.tokens(tokens), loaded(checkpoint)
    with change(model.layer.mlp.experts) if change else nullcontext(), Launches() as launches:
        result = model.moe(x)
    error = reference.error(result, (exact or checkpoint.moe)(x))
    share = error / reference.limit(checkpoint.dtype)
    return {"launches": launches.names, "rounded": launches.rounded, "share of the limit": share}


def setting(path, value):
    """A change to an attribute of the layer's runner, for one step."""
    *owners, name = path.split(".")

    def change(owner):
        for each in owners:
            owner = getattr(owner, each)
        return mock.patch.object(owner, name, value(getattr(owner, name)) if callable(value) else value)

    return change


def routed(x, shares=None, activation=lambda gate, up: silu(gate) * up):
    """The routed experts, with other shares than the softmax of the best two, or another activation."""
    x, logits = x.double(), x[:, :EXPERTS].double()
    best = logits >= logits.topk(2).values[:, 1:]
    shares = (shares or (lambda logits: logits.masked_fill(~best, -torch.inf).softmax(-1)))(logits) * best
    total = 0
    for index in range(EXPERTS):
        gate, up, down = (
            QWEN.matrices[f"mlp.experts.{index}.{name}_proj"].exact().T for name in ("gate", "up", "down")
        )
        total += shares[:, index, None] * (activation(x @ gate, x @ up) @ down)
    return total


def with_shared(**changes):
    return lambda x: routed(x, **changes) + QWEN.shared_expert(x)


def a_capture_of_the_routing():
    seen = []
    found = outcome(change=setting("router.capture_fn", lambda _: seen.append))
    assert [each.tolist() for each in seen] == [QWEN.tokens(3)[:, :EXPERTS].topk(2).indices.tolist()]
    return found


def a_reduction():
    """The sum over two GPUs that hold the same."""
    runner = vllm("model_executor.layers.fused_moe.runner.moe_runner")
    with mock.patch.object(runner, "tensor_model_parallel_all_reduce", lambda x: 2 * x):
        return outcome(
            exact=lambda x: 2 * QWEN.moe(x), change=setting("moe_config.moe_parallel_config.tp_size", 2)
        )


def an_expert_map():
    def change(runner):
        here = torch.tensor([0, -1, 2, -1]).int()
        return mock.patch.object(type(runner.routed_experts), "expert_map", here)

    def shares(logits):
        best = logits >= logits.topk(2).values[:, 1:]
        return logits.masked_fill(~best, -torch.inf).softmax(-1) * torch.tensor([1, 0, 1, 0])

    return outcome(exact=with_shared(shares=shares), change=change)


def a_bias_in_the_shared_expert():
    bias = reference.normal(SIZE, seed=9).half()

    def exact(x):
        return QWEN.moe(x) + torch.sigmoid(x.double() @ QWEN.plain["shared_expert_gate"].double().T) * bias

    return outcome(exact=exact, change=setting(f"{SHARED}.down_proj.bias", torch.nn.Parameter(bias, False)))


def an_adapter_on_the_shared_expert():
    """vLLM puts a layer of another class in the place of one that takes adapters."""

    class Doubled(torch.nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.bias, self.weight, self.quant_method = base, None, base.weight, base.quant_method
            self.reduce_results = False

        def forward(self, x):
            return 2 * self.base(x)[0], None

    return outcome(
        exact=lambda x: QWEN.moe(x) + QWEN.shared_expert(x), change=setting(f"{SHARED}.down_proj", Doubled)
    )


def a_shared_expert_of_another_class():
    def change(runner):
        mlp = runner.shared_experts._layer
        negated = type("Negated", (type(mlp),), {"forward": lambda self, x: -original(self, x)})
        original = type(mlp).forward
        other = negated.__new__(negated)
        vars(other).update(vars(mlp))
        return mock.patch.object(runner.shared_experts, "_layer", other)

    return outcome(exact=lambda x: routed(x) - QWEN.shared_expert(x), change=change)


def more_tokens_than_a_shared_expert_joins():
    with mock.patch.object(mixture, "MOST_SHARED_TOKENS", 2):
        return outcome()


def a_clamp():
    change = setting(f"{EXPERTS_KERNEL}.activation_config", lambda old: replace(old, clamp_limit=0.5))
    exact = with_shared(activation=lambda gate, up: silu(gate.clamp(max=0.5)) * up.clamp(-0.5, 0.5))
    return outcome(exact=exact, change=change)


def another_activation(checkpoint=QWEN):
    change = setting("routed_experts.activation", lambda old: type(old).GELU_TANH)
    exact = with_shared if checkpoint is QWEN else lambda **changes: partial(routed, **changes)
    return outcome(
        checkpoint,
        exact=exact(activation=lambda gate, up: gelu(gate, approximate="tanh") * up),
        change=change,
    )


def the_routers_weight_on_the_input():
    """vLLM has it for one choice, whose share is its part of the whole softmax."""
    single = replace(PLAIN, top_k=1)

    def exact(x):
        shares, choices = x[:, :EXPERTS].double().softmax(-1).max(-1)
        return torch.stack(
            [single.expert(*each) for each in zip(choices.tolist(), x * shares[:, None], strict=True)]
        )

    with setting("router.renormalize", False)(loaded(single).layer.mlp.experts):
        return outcome(
            single, exact=exact, change=setting("routed_experts.apply_router_weight_on_input", True)
        )


SHARED, EXPERTS_KERNEL = "shared_experts._layer", "routed_experts.quant_method.moe_kernel.fused_experts"
LAYERS = {
    "a shared expert": (outcome, FUSED),
    "a shared expert and one token": (partial(outcome, tokens=1), FUSED),
    "bfloat16": (partial(outcome, replace(QWEN, dtype=torch.bfloat16)), FUSED),
    "a shared expert in 4 bits": (partial(outcome, AllQuantised(AWQ, **SHAPE, shared=128)), FUSED),
    "experts in 16 bits": (partial(outcome, Unquantised(AWQ, **SHAPE)), FUSED),
    "no shared expert": (partial(outcome, PLAIN), FUSED[:-1]),
    "gpt-oss": (
        partial(outcome, GptOss(MXFP4, hidden=SIZE, experts=EXPERTS, dtype=torch.bfloat16)),
        ["addmm", "topk_softmax", UP, DOWN],
    ),
}
# How much of the layer the two launches take, and each case.
ARGUMENTS = {
    "all": {
        "shares that are not renormalised": partial(
            outcome,
            exact=with_shared(shares=lambda logits: logits.softmax(-1)),
            change=setting("router.renormalize", False),
        ),
        "a scaling factor": partial(
            outcome,
            exact=lambda x: 2.5 * routed(x) + QWEN.shared_expert(x),
            change=setting("routed_scaling_factor", 2.5),
        ),
        "a capture of the routing": a_capture_of_the_routing,
        "a reduction": a_reduction,
        "an expert map": an_expert_map,
        "GELU with no shared expert": partial(another_activation, PLAIN),
    },
    "routed": {
        "GELU beside a shared expert's SiLU": another_activation,
        "a bias in the shared expert": a_bias_in_the_shared_expert,
        "an adapter on the shared expert": an_adapter_on_the_shared_expert,
        "a shared expert of another class": a_shared_expert_of_another_class,
        "more tokens than a shared expert joins": more_tokens_than_a_shared_expert_joins,
    },
    "none": {
        "a clamp": a_clamp,
        "the router's weight on the input": the_routers_weight_on_the_input,
        "a prefill": partial(outcome, tokens=9),
    },
}


def with_variable(name, case, limits=1):
    """Our own code reads these at each use. Rounding to 8 bits errs by more than 16 do."""
    with mock.patch.dict("os.environ", {name: "1"}):
        found = case()
    return found | {"share of the limit": found["share of the limit"] / limits}


VARIABLES = {
    choice.PLAIN_EXPERTS.switch: partial(outcome, Unquantised(AWQ, **SHAPE)),
    choice.INTEGERS.switch: partial(outcome, replace(QWEN, shared=96)),
    choice.ROUNDING: partial(outcome, replace(QWEN, shared=128)),
    choice.INT8_PREFILL: partial(outcome, tokens=9),
    choice.FAST: partial(outcome, replace(QWEN, shared=256)),
}


@cache
def results():
    cases = {name: case for name, (case, _) in LAYERS.items()}
    cases |= {name: case for group in ARGUMENTS.values() for name, case in group.items()}
    for name, case in VARIABLES.items():
        cases[name] = partial(with_variable, name, case, 8 if name in choice.OPTIONS else 1)
    for tokens in (3, 9):
        case = partial(outcome, Unquantised(AWQ, **SHAPE, shared=384), tokens)
        cases[f"rounded experts, {tokens}"] = partial(with_variable, choice.FAST, case, 8)
    return run_cases("gfx906", {name: lambda _, case=case: case() for name, case in cases.items()})


def launches(name):
    """Those of a case whose result is right."""
    found = results()[name]
    if isinstance(found, str):
        pytest.fail(found, pytrace=False)
    assert found["share of the limit"] <= 1
    return found["launches"]


def fused_part(names):
    is_fused = [UP, DOWN] in map(list, pairwise(names))
    return "none" if not is_fused else "routed" if "sigmoid" in names else "all"


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_takes_at_most_five_launches(layer):
    assert launches(layer) == LAYERS[layer][1]
    assert len(launches(layer)) <= 5


@pytest.mark.parametrize(
    ("part", "argument"), [(part, argument) for part in ARGUMENTS for argument in ARGUMENTS[part]]
)
def test_an_argument_is_applied(part, argument):
    assert fused_part(launches(argument)) == part


def test_each_switch_gives_its_part_back_to_vllm():
    assert fused_part(launches(choice.PLAIN_EXPERTS.switch)) == "none"
    assert not [name for name in launches(choice.INTEGERS.switch) if "quantized" in name]


def test_a_shared_expert_that_was_rounded_at_load_still_joins():
    assert launches(choice.ROUNDING) == launches(choice.FAST) == FUSED


def test_fast_rounds_16_bit_experts_for_a_decode_and_a_prefill():
    decode, prefill = (f"rounded experts, {tokens}" for tokens in (3, 9))
    assert (launches(decode), results()[decode]["rounded"]) == (FUSED, 2)
    assert launches(prefill).count("quantized_many") == 2


def test_a_prefill_is_listed_by_expert():
    assert (
        launches(choice.INT8_PREFILL).count("quantized_many")
        == launches("a prefill").count("quantized_many")
        == 2
    )


@pytest.mark.parametrize(
    ("case", "rounded"), [("a prefill", 0), (choice.ROUNDING, 0), (choice.INT8_PREFILL, 2), (choice.FAST, 2)]
)
def test_activations_are_rounded_only_if_asked(case, rounded):
    assert results()[case]["rounded"] == rounded
