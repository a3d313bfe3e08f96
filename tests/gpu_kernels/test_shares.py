"""Checkpoints whose groups do not divide a GPU's share. Each GPU's share is loaded and run in turn."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace

import pytest
import torch

from dev.fake_gpu import vllm_hip
from dev.fake_gpu.layers import run_cases
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import Checkpoint, GptOss, load, start_as_one_worker, vllm
from vllm_gfx_card.quantized_weights import AWQ, FP8_BLOCKS, FP8_CHANNELS, GPTQ, MXFP4, W8A16, Format, Kind

GPUS = 4
WITH_ZEROS = Format("compressed-tensors", 128, zeros=True)
BY_CHANNEL = (
    Format("gptq", -1),
    Format("compressed-tensors", -1),
    Format("compressed-tensors", -1, kind=Kind.INT8),
)
# A share of the attention's output is half a group, and one of the MLP is 96 or 176 wide.
sized = partial(Checkpoint, hidden=128, heads=GPUS, head_size=64)


@dataclass(frozen=True)
class RoundedAtLoad(Checkpoint):
    """In 16 bits, for --quantization fp8_per_channel. Its values are those of FP8, so rounding keeps them."""

    def config(self):
        return {name: value for name, value in super().config().items() if name != "quantization_config"}

    def matrix(self, *shape, seed):
        made = super().matrix(*shape, seed=seed)
        made.values[:, ::8] = 126  # The largest, in every share of a row.
        return replace(made, scales=torch.full_like(made.scales, 2**-12))

    def tensors(self):
        plain = {f"model.layers.0.{name}.weight": each.exact().half() for name, each in self.matrices.items()}
        return {name: each for name, each in super().tensors().items() if "scale" not in name} | plain


QUICK = {
    "gptq": sized(GPTQ, intermediate=384),
    "fp8 blocks": sized(FP8_BLOCKS, intermediate=704),
    "awq experts": sized(AWQ, intermediate=704, experts=GPUS),
    "experts by channel": sized(BY_CHANNEL[1], intermediate=320, experts=GPUS),
    "gpt-oss": GptOss(
        MXFP4, hidden=128, heads=GPUS, kv_heads=GPUS, intermediate=288, experts=GPUS, dtype=torch.bfloat16
    ),
}
FORMATS = GPTQ, AWQ, WITH_ZEROS, W8A16, FP8_BLOCKS, FP8_CHANNELS, *BY_CHANNEL
ALL = {
    **{
        f"{form} {width} {experts}": sized(form, intermediate=width, experts=experts)
        for form in FORMATS
        for width in (384, 704)
        for experts in (0, GPUS)
    },
    "gpt-oss in integers": GptOss(
        Format("compressed-tensors", 32),
        hidden=128,
        heads=GPUS,
        kv_heads=GPUS,
        intermediate=288,
        experts=GPUS,
    ),
    "fp8 at load": RoundedAtLoad(FP8_CHANNELS, hidden=128, heads=GPUS, intermediate=320, experts=GPUS),
}


@contextmanager
def as_gpu(rank):
    """Nothing is exchanged, so a layer gives this GPU's part of a sum."""
    with vllm("config").set_current_vllm_config(vllm("config").VllmConfig()):
        start_as_one_worker("cpu")
    group = SimpleNamespace(world_size=GPUS, rank_in_group=rank, device="cpu", all_reduce=lambda x: x)
    group.device_communicator, group.device_group = (
        None,
        SimpleNamespace(size=lambda: GPUS, rank=lambda: rank),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.distributed, "all_reduce", lambda *_, **__: None)
        for name in ("_TP", "_ETP", "_EP"):
            patch.setattr(vllm("distributed.parallel_state"), name, group)
        yield


def parts(checkpoint, model, rank):
    if checkpoint.experts:
        return [model.moe(checkpoint.tokens(count)) for count in (2, 9)]
    return [
        model.linear("self_attn.o_proj", attended(checkpoint).chunk(GPUS, 1)[rank]),
        model.layer.mlp(checkpoint.tokens(2)),
    ]


def attended(checkpoint):
    return reference.normal(2, checkpoint.inputs("self_attn.o_proj"), seed=1).half()


def exact(checkpoint):
    if checkpoint.experts:
        return [checkpoint.moe(checkpoint.tokens(count)) for count in (2, 9)]
    gate, up = checkpoint.linear("mlp.gate_up_proj", checkpoint.tokens(2)).chunk(2, 1)
    activated = torch.nn.functional.silu(gate) * up
    return [
        checkpoint.linear("self_attn.o_proj", attended(checkpoint)),
        checkpoint.linear("mlp.down_proj", activated),
    ]


def summed(checkpoint, ran, **parallel):
    found = []
    for rank in range(GPUS):
        with as_gpu(rank):
            settings = {"parallel_config": vllm("config").ParallelConfig(**parallel)}
            if isinstance(checkpoint, RoundedAtLoad):
                settings["quantization"] = "fp8_per_channel"
            found.append(parts(checkpoint, load(checkpoint, "cpu", **settings), rank))
    totals = [torch.stack(each).double().sum(0) for each in zip(*found, strict=True)]
    errors = [reference.error(*pair) for pair in zip(totals, exact(checkpoint), strict=True)]
    return {"share of the limit": max(errors) / reference.limit(checkpoint.dtype), "ran": sorted(set(ran))}


def refusal(checkpoint, _):
    """The folder has no weights of the model, so a refusal that waited for them would be another."""
    with as_gpu(0), pytest.raises((ValueError, NotImplementedError)) as caught:
        load(checkpoint, "cpu", tensors={"nothing": torch.ones(1)})
    return [str(caught.value)]


REFUSED = {
    "tensor parallelism": sized(Format("gptq", 32, act_order=True)),
    "hidden size of 144 is not a multiple of 32": sized(FP8_CHANNELS, hidden=144, experts=GPUS),
    "hidden size of 176 is not a multiple of 32": GptOss(
        MXFP4, hidden=176, heads=GPUS, kv_heads=GPUS, experts=GPUS, dtype=torch.bfloat16
    ),
}


@cache
def quick():
    cases = {name: partial(summed, each) for name, each in QUICK.items()}
    cases |= {reason: partial(refusal, each) for reason, each in REFUSED.items()}
    cases["own experts"] = partial(summed, sized(AWQ, experts=GPUS), enable_expert_parallel=True)
    return run_cases("gfx906", cases)


@cache
def every_format():
    return run_cases("gfx906", {name: partial(summed, each) for name, each in ALL.items()})


def assert_right(found):
    assert not isinstance(found, str), found
    assert found["share of the limit"] <= 1


def assert_ours(found):
    assert_right(found)
    assert {name.startswith("gfx_") and name != "gfx_quantized_expand" for name in found["ran"]} == {True}


@pytest.mark.parametrize("name", QUICK)
def test_the_shares_add_up_to_the_checkpoint(name):
    assert_ours(quick()[name])


def test_a_gpu_has_the_zero_points_of_its_own_experts():
    assert_ours(quick()["own experts"])


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_work_is_refused_before_the_load(reason):
    found = quick()[reason]
    assert not isinstance(found, str), found
    assert reason in found[0] and "MARLIN" not in found[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL)
def test_so_do_those_of_every_format(name):
    assert_ours(every_format()[name])


@pytest.mark.slow
@pytest.mark.parametrize("gpu", ["gfx1100", "gfx1201"])
def test_so_do_those_that_vllms_own_kernels_run(gpu):
    names = "gptq", "awq experts", "experts by channel"
    cases = {name: partial(summed, QUICK[name]) for name in names}
    found = run_cases(gpu, {"": lambda ran: vllm_hip.install(gpu, 6, ran.append)} | cases)
    for name in names:
        assert_right(found[name])
