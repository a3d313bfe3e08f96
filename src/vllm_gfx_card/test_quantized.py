"""Synthetic 4-bit and 8-bit checkpoints, through vLLM's loader and dispatch, against float64."""

from functools import partial

import pytest
import torch

from vllm_gfx_card import reference
from vllm_gfx_card.block_weights import BLOCKS, blocks
from vllm_gfx_card.quantized_models import FUSED, Checkpoint, GptOss, WithSharedExpert, load, vllm
from vllm_gfx_card.quantized_weights import (
    AWQ,
    FP8_BLOCKS,
    FP8_CHANNELS,
    GPTQ,
    MXFP4,
    W8A16,
    Format,
    Kind,
    matrix,
)
from vllm_gfx_hardware import choice
from vllm_gfx_kernels import extension
from vllm_gfx_kernels.quantized import launch

DEVICE = "cuda"
FORMATS = [AWQ, GPTQ, Format("compressed-tensors", 32), Format("compressed-tensors", 32, zeros=True)]
FORMATS += [W8A16, FP8_BLOCKS, FP8_CHANNELS]
DENSE_ONLY = [Format("gptq", 128, act_order=True), Format("gptq", -1)]
KINDS = [(Kind.INT4, group, zeros) for group in (32, 128) for zeros in (False, True)]
KINDS += [(Kind.INT8, 32, False), (Kind.INT8, 128, False), (Kind.FP8, 128, False), (Kind.MXFP4, 32, False)]
KINDS += [(Kind.INT4, 16, True), (Kind.FP8, 32, False), (Kind.NVFP4, 16, False)]
KINDS += [(kind, 0, False) for kind in BLOCKS]
dense = partial(Checkpoint, hidden=1024, intermediate=2432, head_size=128)
sparse = partial(Checkpoint, hidden=2048, intermediate=768, head_size=128, experts=8, top_k=4)
each_dtype = pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)


def whole_steps(tokens, inputs):
    """Large activations that rounding to 8 bits leaves as they are, in groups of 32 or of 128."""
    steps = (reference.normal(tokens, inputs, seed=1) * 40).round().clamp(-127, 127)
    steps[:, 5::32] = 127
    return steps * 32


@pytest.fixture
def needs(card):
    def skip_unless(tuned):
        if not tuned.is_for(card):
            pytest.skip(f"{card.name} keeps vLLM's own kernels for this")
        if tuned.is_switched_off():
            pytest.skip(f"{tuned.switch} is set")

    with torch.inference_mode():
        yield skip_unless
    vllm("v1.worker.workspace").reset_workspace_manager()
    vllm("distributed").destroy_model_parallel()
    vllm("distributed").destroy_distributed_environment()


@each_dtype
@pytest.mark.parametrize("rounds", [False, True], ids=["a16", "a8"])
@pytest.mark.parametrize(("kind", "group", "zeros"), KINDS)
@pytest.mark.parametrize(("outputs", "inputs"), [(4, 256), (1004, 768), (72, 9728)])
def test_every_dense_kernel(outputs, inputs, kind, group, zeros, rounds, dtype, card, needs, compare):
    needs(choice.FP8 if kind == Kind.FP8 else choice.INTEGERS if "INT" in kind.name else choice.MXFP4)
    extension.load_for(card.name)
    weights = (
        blocks(outputs, inputs, kind=kind)
        if kind in BLOCKS
        else matrix(outputs, inputs, group=group, zeros=zeros, kind=kind, dtype=dtype)
    )
    packed, x = weights.on(DEVICE), whole_steps(75, inputs).to(dtype)
    product = launch.Product(packed, rounds=rounds)
    parts = [
        (launch.few if len(part) < 8 else launch.many)(part, product)
        for part in x.to(DEVICE).split([1, 2, 3, 4, 7, 9, 49])
    ]
    compare(torch.cat(parts), x.double() @ weights.exact().T)
    compare(launch.expand(packed, dtype), weights.exact(), torch.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize("form", FORMATS + DENSE_ONLY, ids=str)
def test_linear_layers_with_large_activations(form, dtype, needs, compare):
    needs(choice.FP8 if form.kind == Kind.FP8 else choice.INTEGERS)
    checkpoint = dense(form, dtype=dtype)
    model = load(checkpoint, DEVICE)
    for name in FUSED:
        for tokens in (1, 32, 130, 300):
            x = reference.normal(tokens, checkpoint.inputs(name), seed=1).to(dtype) * 4000
            compare(model.linear(name, x.to(DEVICE)), checkpoint.linear(name, x))


@each_dtype
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_moe(form, dtype, needs, compare):
    needs(choice.FP8 if form.kind == Kind.FP8 else choice.INTEGERS)
    checkpoint = sparse(form, dtype=dtype)
    model = load(checkpoint, DEVICE)
    for x in (checkpoint.tokens(tokens, size=30) for tokens in (1, 8, 40)):
        compare(model.moe(x.to(DEVICE)), checkpoint.moe(x))


def test_moe_of_gpt_oss(needs, compare):
    needs(choice.MXFP4)
    checkpoint = GptOss(MXFP4, hidden=352, intermediate=288, experts=8, top_k=4, dtype=torch.bfloat16)
    model = load(checkpoint, DEVICE)
    for x in map(checkpoint.tokens, (1, 8, 40)):
        compare(model.moe(x.to(DEVICE)), checkpoint.moe(x))


@pytest.mark.parametrize("is_rounded", [False, True], ids=["fp16", "int8"])
@pytest.mark.parametrize(("experts", "top_k"), [(8, 8), (12, 10)])
def test_a_shared_expert(experts, top_k, is_rounded, needs, compare, monkeypatch):
    needs(choice.INTEGERS)
    monkeypatch.setenv(choice.ROUNDING, str(int(is_rounded)))
    checkpoint = WithSharedExpert(
        AWQ, hidden=1024, intermediate=256, shared=384, head_size=128, experts=experts, top_k=top_k
    )
    model = load(checkpoint, DEVICE)
    for x in map(checkpoint.tokens, (1, 3)):
        result = model.moe(x.to(DEVICE))
        compare(result, checkpoint.moe(x), reference.limit(torch.float16) * (8 if is_rounded else 1))
        assert torch.equal(result, model.moe(x.to(DEVICE)))


@each_dtype
@pytest.mark.parametrize("rounds", [False, True], ids=["a16", "a8"])
@pytest.mark.parametrize(("inputs", "group", "zeros"), [(352, 32, False), (2048, 128, True)])
def test_experts_in_tiles(inputs, group, zeros, rounds, dtype, card, needs, compare):
    needs(choice.INTEGERS)
    extension.load_for(card.name)
    weights, x = (
        matrix(3, 260, inputs, group=group, zeros=zeros, dtype=dtype),
        whole_steps(60, inputs).to(dtype),
    )
    choices, tile = (
        (torch.arange(120, dtype=torch.int32, device=DEVICE) % 3).view(60, 2),
        launch.tile_tokens(40),
    )
    align = vllm("model_executor.layers.fused_moe.moe_align_block_size").moe_align_block_size
    listed = launch.Listed(choices.numel(), tile, *align(choices, tile, 3))
    result = launch.many(x.to(DEVICE), launch.Product(weights.on(DEVICE), rounds=rounds), listed)
    every = torch.einsum("tk,enk->ten", x.double(), weights.exact())
    compare(result, every[torch.arange(60)[:, None], choices.cpu()].flatten(0, 1))


@pytest.mark.parametrize(("layer", "count"), [("moe", 3), ("moe", 40), ("linear", 3), ("linear", 300)])
@pytest.mark.parametrize("form", [AWQ, FP8_BLOCKS], ids=str)
def test_a_captured_graph_follows_new_tokens_and_their_routing(form, layer, count, needs, compare):
    needs(choice.INTEGERS if form == AWQ else choice.FP8)
    checkpoint = WithSharedExpert(**vars(sparse(form))) if form == AWQ else sparse(form)
    model, name = load(checkpoint, DEVICE), "self_attn.qkv_proj"
    compute, exact = (
        each.moe if layer == "moe" else partial(each.linear, name) for each in (model, checkpoint)
    )
    buffer, graph = checkpoint.tokens(count).to(DEVICE), torch.cuda.CUDAGraph()
    compute(buffer)
    with torch.cuda.graph(graph):
        out = compute(buffer)
    for seed in (1, 2):
        x = checkpoint.tokens(count, seed=seed)
        buffer.copy_(x)
        graph.replay()
        compare(out, exact(x))
