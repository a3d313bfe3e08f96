"""Layers that go through vLLM's own dispatch to its own HIP kernels. Each gives its results and float64's."""

import torch

from gpu_kernels.linear import operands
from vllm_gfx_card.quantized_models import Checkpoint, load, start_as_one_worker, vllm
from vllm_gfx_card.quantized_weights import Format, matrix
from vllm_gfx_card.reference import normal, starts


def plain(tokens, rows, columns, dtype, has_bias=False):
    weight, x = operands(rows, columns, tokens, dtype)
    bias = normal(rows, seed=3).to(dtype) if has_bias else None
    layers = vllm("model_executor.layers.utils")
    found = layers.rocm_unquantized_gemm_impl(x, layers.maybe_pad_weight_avoid_cache_aliasing(weight), bias)
    return [(found, x.double() @ weight.double().T + (bias if has_bias else 0))]


def quantized(form, tokens, rows, columns, dtype, has_bias=False):
    weights = matrix(rows, columns, group=form.group, zeros=form.zeros, kind=form.kind, dtype=dtype)
    x, bias = normal(tokens, columns, seed=1).to(dtype), normal(rows, seed=3).to(dtype) * has_bias
    kind = vllm("model_executor.layers.quantization").get_quantization_config(form.method)
    settings = kind.from_config(form.config() | {"modules_in_block_to_quantize": ["layer"]})
    with vllm("config").set_current_vllm_config(vllm("config").VllmConfig()):
        start_as_one_worker("cpu")
        layer = vllm("model_executor.layers.linear").ColumnParallelLinear(
            columns, rows, has_bias, params_dtype=dtype, quant_config=settings, prefix="layer"
        )
        stored = form.tensors(weights) | {"bias": bias}
        for name, parameter in layer.named_parameters():
            parameter.weight_loader(parameter, stored[name])
        layer.quant_method.process_weights_after_loading(layer)
    return [(layer(x)[0], x.double() @ weights.exact().T + bias)]


def fp8(tokens, rows, columns, dtype, has_bias=False):
    """With one scale for the weights and one for the activations, which are in FP8 too."""
    weight, x = (normal(count, columns, seed=count).to(torch.float8_e4m3fn) for count in (rows, tokens))
    bias, scales = normal(rows, seed=3).to(dtype), torch.tensor([[0.5], [columns**-0.5]])
    padded = vllm("model_executor.layers.quantization.utils.fp8_utils")._maybe_pad_fp8_weight(weight)
    product = vllm("model_executor.kernels.linear.fp8.rocm").rocm_per_tensor_float_w8a8_scaled_mm_impl
    found = product(x, padded.t(), dtype, *scales, bias if has_bias else None)
    return [(found, x.double() @ weight.double().T * scales.prod() + bias * has_bias)]


def experts(group, tokens, hidden, intermediate, dtype, count=3):
    """Symmetric compressed-tensors, which is what vLLM has HIP kernels for."""
    form = Format("compressed-tensors", group)
    checkpoint = Checkpoint(form, hidden, intermediate, head_size=128, experts=count, dtype=dtype)
    x = checkpoint.tokens(tokens)
    return [(load(checkpoint, "cpu").moe(x), checkpoint.moe(x))]


def delta_net(lengths, heads, key_heads, dtype, has_state=True):
    tokens, size = sum(lengths), 128
    q, k = torch.nn.functional.normalize(normal(2, 1, tokens, key_heads, size, seed=0), dim=-1).to(dtype)
    v, states = (
        normal(1, tokens, heads, size, seed=1).to(dtype),
        normal(len(lengths), heads, size, size, seed=2),
    )
    g, beta = normal(2, 1, tokens, heads, seed=3).sigmoid()
    g, run = -g / 20, vllm("model_executor.layers.mamba.ops.hip_gdn_chunk").chunk_gdn_hip_fwd
    out, last = run(q, k, v, g, beta, 0.5, states if has_state else None, starts(lengths, "cpu"))
    q, k = (each.repeat_interleave(heads // key_heads, dim=2) for each in (q, k))
    steps, expected, ends = zip(*(each[0].double() for each in (q, k, v, g, beta)), strict=True), [], []
    for state, length in zip(states.double() * has_state, lengths, strict=True):
        for _, (query, key, value, decay, rate) in zip(range(length), steps, strict=False):
            state = state * decay.exp()[:, None, None]
            change = rate[:, None] * (value - (state @ key[..., None])[..., 0])
            state = state + change[..., None] * key[:, None]
            expected.append(0.5 * (state @ query[..., None])[..., 0])
        ends.append(state)
    return [(out[0], torch.stack(expected)), (last.to(dtype), torch.stack(ends))]


def router(scoring, tokens, count, top_k, dtype):
    """Equal logits may be chosen in any order, so it compares the scores of the choices."""
    logits = normal(tokens, count, seed=count).to(dtype)
    weights, choices, places = (
        torch.zeros(tokens, top_k, dtype=each) for each in (torch.float, *[torch.int] * 2)
    )
    getattr(vllm("_custom_ops"), f"topk_{scoring}")(weights, choices, places, logits, True)
    scores = logits.double().softmax(-1) if scoring == "softmax" else logits.double().sigmoid()
    best = scores.topk(top_k).values
    assert all(len(set(row)) == top_k for row in choices.tolist())
    return [(weights.half(), best / best.sum(-1, keepdim=True)), (scores.gather(1, choices.long()), best)]


def alignment(tokens, count, top_k, block):
    """The order within an expert's blocks is free, so it compares each choice's expert and the slots in use."""
    choices = normal(tokens, count, seed=count).topk(top_k).indices.int()
    align = vllm("model_executor.layers.fused_moe.moe_align_block_size").moe_align_block_size
    slots, owners, used = align(choices, block, count)
    (places,) = (slots[:used] < choices.numel()).nonzero(as_tuple=True)
    assert torch.equal(slots[places].sort().values, torch.arange(choices.numel()).int())
    assert torch.equal(owners[places // block], choices.flatten()[slots[places]])
    expected = sum(-(-int(each) // block) * block for each in choices.flatten().bincount())
    return [(used.double(), torch.tensor([expected]).double())]


def elementwise(tokens, top_k, width, dtype):
    parts = normal(tokens, top_k, 2 * width, seed=0).to(dtype)
    total, activated = parts.new_empty(tokens, 2 * width), parts.new_empty(tokens, top_k, width)
    vllm("_custom_ops").moe_sum(parts, total)
    torch.ops._C.silu_and_mul(activated, parts)
    gate, up = parts.double().chunk(2, dim=-1)
    return [(total, parts.double().sum(1)), (activated, torch.nn.functional.silu(gate) * up)]
