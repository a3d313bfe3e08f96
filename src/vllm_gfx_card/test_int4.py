"""Made-up 4-bit checkpoints, through vLLM's loader and dispatch, against float64."""

from functools import partial

import pytest
import torch

from vllm_gfx_card import reference
from vllm_gfx_card.int4_models import FUSED, Checkpoint, load, vllm
from vllm_gfx_card.int4_weights import Format, matrix

DEVICE = "cuda"
AWQ = Format("awq", 128, zeros=True)
FORMATS = [
    AWQ,
    Format("gptq", 128),
    Format("compressed-tensors", 32),
    Format("compressed-tensors", 32, zeros=True),
]
DENSE_ONLY = [Format("gptq", 128, act_order=True), Format("gptq", -1)]
dense = partial(Checkpoint, hidden=1024, intermediate=2432)
sparse = partial(Checkpoint, hidden=2048, intermediate=768, experts=8, top_k=4)


@pytest.fixture(autouse=True)
def worker(card):
    if card.name not in ("gfx906", "gfx1030"):
        pytest.skip(f"{card.name} keeps vLLM's own 4-bit kernels")
    if vllm("envs").VLLM_GFX_STOCK_INT4:
        pytest.skip("VLLM_GFX_STOCK_INT4 is set")
    assert vllm("model_executor.layers.quantization.utils.gfx_int4_utils").enabled()
    with torch.inference_mode():
        yield
    vllm("v1.worker.workspace").reset_workspace_manager()
    vllm("distributed").destroy_model_parallel()
    vllm("distributed").destroy_distributed_environment()


@pytest.mark.parametrize(("group", "zeros"), [(32, False), (32, True), (128, False), (128, True)])
@pytest.mark.parametrize(("outputs", "inputs"), [(4, 128), (1004, 768), (264, 2560), (72, 9728)])
def test_every_dense_kernel(outputs, inputs, group, zeros, compare):
    weights = matrix(outputs, inputs, group=group, zeros=zeros)
    operands = [None if each is None else each.to(DEVICE) for each in weights.operands()]
    x = reference.normal(17, inputs, seed=1).half() * 4000
    parts = [
        torch.ops._rocm_C.gfx_int4_gemm(part, *operands, None) for part in x.to(DEVICE).split([1, 2, 3, 4, 7])
    ]
    compare(torch.cat(parts), x.double() @ weights.exact().T, torch.finfo(torch.float16).eps)
    assert torch.equal(torch.ops._rocm_C.gfx_int4_dequantize(*operands).cpu(), weights.exact().half())


@pytest.mark.parametrize("tokens", [1, 32, 300])
@pytest.mark.parametrize("form", FORMATS + DENSE_ONLY, ids=str)
def test_linear_layers_with_large_activations(form, tokens, compare):
    checkpoint = dense(form)
    model = load(checkpoint, DEVICE)
    for name in FUSED:
        x = reference.normal(tokens, checkpoint.inputs(name), seed=1).half() * 4000
        compare(model.linear(name, x.to(DEVICE)), checkpoint.linear(name, x))


@pytest.mark.parametrize("tokens", [1, 8, 40])
@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_moe(form, tokens, compare):
    checkpoint = sparse(form)
    x = checkpoint.tokens(tokens, size=30)
    compare(load(checkpoint, DEVICE).moe(x.to(DEVICE)), checkpoint.moe(x))


@pytest.mark.parametrize("layer", ["moe", "packed", "expanded"])
def test_a_captured_graph_follows_new_tokens_and_their_routing(layer, compare):
    checkpoint, count = sparse(AWQ), 40 if layer == "expanded" else 3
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
