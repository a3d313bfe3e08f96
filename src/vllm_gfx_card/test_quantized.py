"""Made-up 4-bit and 8-bit checkpoints, through vLLM's loader and dispatch, against float64."""

from functools import partial

import pytest
import torch

from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import FUSED, Checkpoint, GptOss, load, vllm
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
from vllm_gfx_kernels import choice, extension
from vllm_gfx_kernels.quantized import launch

DEVICE = "cuda"
FORMATS = [AWQ, GPTQ, Format("compressed-tensors", 32), Format("compressed-tensors", 32, zeros=True)]
FORMATS += [W8A16, FP8_BLOCKS, FP8_CHANNELS]
DENSE_ONLY = [Format("gptq", 128, act_order=True), Format("gptq", -1)]
KINDS = [(Kind.INT4, group, zeros) for group in (32, 128) for zeros in (False, True)]
KINDS += [(Kind.INT8, 32, False), (Kind.INT8, 128, False), (Kind.FP8, 128, False), (Kind.MXFP4, 32, False)]
dense = partial(Checkpoint, hidden=1024, intermediate=2432, head_size=128)
sparse = partial(Checkpoint, hidden=2048, intermediate=768, head_size=128, experts=8, top_k=4)
each_dtype = pytest.mark.parametrize("dtype", reference.DTYPES, ids=str)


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
@pytest.mark.parametrize(("kind", "group", "zeros"), KINDS)
@pytest.mark.parametrize(("outputs", "inputs"), [(4, 128), (1004, 768), (72, 9728)])
def test_every_dense_kernel(outputs, inputs, kind, group, zeros, dtype, card, needs, compare):
    needs(choice.INTEGER_EXPERTS)
    extension.load_for(card.name)
    weights = matrix(outputs, inputs, group=group, zeros=zeros, kind=kind, dtype=dtype)
    operands, x = weights.on(DEVICE).operands(), reference.normal(40, inputs, seed=1).to(dtype) * 4000
    parts = [
        torch.ops.vllm_gfx.quantized_gemm(*launch.in_float16(part), *operands, None, len(part) > 16)
        for part in x.to(DEVICE).split([1, 2, 3, 4, 7, 23])
    ]
    compare(torch.cat(parts), x.double() @ weights.exact().T)
    expanded = torch.ops.vllm_gfx.dequantize(*operands, dtype == torch.bfloat16)
    compare(expanded, weights.exact(), torch.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize("form", FORMATS + DENSE_ONLY, ids=str)
def test_linear_layers_with_large_activations(form, dtype, needs, compare):
    needs(choice.FP8 if form.kind == Kind.FP8 else choice.INTEGER_LINEAR)
    checkpoint = dense(form, dtype=dtype)
    model = load(checkpoint, DEVICE)
    for name in FUSED:
        for tokens in (1, 32, 300):
            x = reference.normal(tokens, checkpoint.inputs(name), seed=1).to(dtype) * 4000
            compare(model.linear(name, x.to(DEVICE)), checkpoint.linear(name, x))


@each_dtype
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_moe(form, dtype, needs, compare):
    needs(choice.FP8 if form.kind == Kind.FP8 else choice.INTEGER_EXPERTS)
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


@pytest.mark.parametrize(("layer", "count"), [("moe", 3), ("moe", 40), ("linear", 3), ("linear", 300)])
def test_a_captured_graph_follows_new_tokens_and_their_routing(layer, count, needs, compare):
    needs(choice.INTEGER_EXPERTS if layer == "moe" else choice.INTEGER_LINEAR)
    checkpoint = sparse(AWQ)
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
