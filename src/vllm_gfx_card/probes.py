"""The quick part of the suite, which a first start runs: small layers through vLLM's own dispatch, against float64.

There is a probe for each part in vllm_gfx.card.parts. Its counts of tokens reach each kernel that a layer hands over
to. The slow part, in the test files, goes through the shapes and the formats.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vllm_gfx_card import decoder, delta_decode, delta_net, latent, mamba, paged, reference, sampling
from vllm_gfx_card.quantized_models import (
    Checkpoint,
    GptOss,
    Unquantised,
    WithSharedExpert,
    load,
    start_as_one_worker,
    vllm,
)
from vllm_gfx_card.quantized_weights import (
    AWQ,
    DENSE_MXFP4,
    FP8_BLOCKS,
    FP8_CHANNELS,
    GPTQ,
    MXFP4,
    NVFP4,
    W8A16,
    Format,
)
from vllm_gfx_card.reference import DTYPES, IN_8_BITS, normal
from vllm_gfx_hardware import choice

HALF, BFLOAT16 = DTYPES
SYMMETRIC = Format("compressed-tensors", 128)
"""vLLM has HIP kernels for experts in this format alone."""
IN_FP8 = 0.15
"""The error allowed where a kernel rounds its activations so."""


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[], Tensor]
    expected: Tensor
    least_limit: float = 0

    def limit(self, dtype: torch.dtype) -> float:
        return max(reference.loose_limit(dtype), self.least_limit)


Cases = Iterator[Case]


@contextmanager
def as_a_worker(device: str) -> Iterator[None]:
    with vllm("config").set_current_vllm_config(vllm("config").VllmConfig()):
        start_as_one_worker(device)
        yield


def gpu_is(kernel: choice.Tuned) -> bool:
    from vllm_gfx_kernels.adapter import is_on

    return is_on(kernel)


def usual_dtype() -> torch.dtype:
    """A Triton kernel is compiled for each type, so it is checked only in the one that most models get."""
    from vllm_gfx_kernels.adapter import gpu

    return HALF if gpu().bf16 == "no" else BFLOAT16


def filled(operator: Callable[..., object], out: Tensor, *arguments: object) -> Tensor:
    operator(out, *arguments)
    return out


def rotation(x: Tensor, device: str) -> Case:
    """Each row is one head, which is turned by its own angles."""
    angles = normal(len(x), x.size(1) // 2, seed=0)
    table = torch.cat([angles.cos(), angles.sin()], dim=1).to(x.dtype)
    (cos, sin), (first, second) = (each.double().chunk(2, dim=1) for each in (table, x))

    def run() -> Tensor:
        heads, positions = x.to(device, copy=True), torch.arange(len(x), device=device)
        torch.ops._C.rotary_embedding(positions, heads, None, x.size(1), table.to(device), True)
        return heads

    expected = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=1)
    return Case(f"rotary_embedding in {x.dtype}", run, expected)


def basics(device: str, dtypes: Sequence[torch.dtype] = ()) -> Cases:
    """The BLAS library, which an HSA override gives another chip's code, and what vLLM has in HIP for every model."""
    for dtype in dtypes or dict.fromkeys((HALF, usual_dtype())):
        x, weight = (normal(*shape, seed=shape[0]).to(dtype) for shape in ((70, 256), (192, 256)))
        exact, there = x.double(), x.to(device)
        yield Case(
            f"a product in {dtype}", partial(F.linear, there, weight.to(device)), exact @ weight.double().T
        )
        norm = partial(
            filled, torch.ops._C.rms_norm, torch.zeros_like(there), there, weight[0].to(device), 1e-6
        )
        yield Case(f"rms_norm in {dtype}", norm, F.rms_norm(exact, [256], weight[0].double(), 1e-6))
        activation = partial(filled, torch.ops._C.silu_and_mul, there.new_zeros(70, 128), there)
        yield Case(f"silu_and_mul in {dtype}", activation, F.silu(exact[:, :128]) * exact[:, 128:])
        yield rotation(x, device)


def plain_linear(device: str, dtypes: Sequence[torch.dtype] = ()) -> Cases:
    product = vllm("model_executor.layers.utils").rocm_unquantized_gemm_impl
    for dtype in dtypes or dict.fromkeys((HALF, usual_dtype())):
        for tokens, outputs in ((1, 8), (1, 96), (2, 96), (4, 96), (7, 96), (16, 96), (32, 96)):
            x, weight = (normal(rows, 1024, seed=rows).to(dtype) for rows in (tokens, outputs))
            run = partial(product, x.to(device), weight.to(device))
            yield Case(
                f"{tokens} tokens by {outputs} outputs in {dtype}", run, x.double() @ weight.double().T
            )


def emulated(device: str) -> Cases:
    yield from basics(device, [BFLOAT16])
    yield from plain_linear(device, [BFLOAT16])


def linear(form: Format, dtype: torch.dtype, counts: tuple[int, ...], device: str, limit: float = 0) -> Cases:
    checkpoint, name = Checkpoint(form, head_size=128, dtype=dtype), "self_attn.o_proj"
    model = load(checkpoint, device)
    for tokens in counts:
        x = normal(tokens, checkpoint.inputs(name), seed=tokens).to(dtype)
        run = partial(model.linear, name, x.to(device))
        yield Case(f"{tokens} tokens in {form} and {dtype}", run, checkpoint.linear(name, x), limit)


def integer_linear(device: str) -> Cases:
    yield from linear(AWQ, usual_dtype(), (1, 4, 130, 520), device)
    yield from linear(GPTQ, HALF, (1, 130), device)
    yield from linear(SYMMETRIC, BFLOAT16, (2, 130), device)
    yield from linear(W8A16, usual_dtype(), (1, 130), device)


def fp8_linear(device: str) -> Cases:
    from vllm_gfx_kernels.adapter import gpu

    limit = 0 if gpu_is(choice.FP8) else IN_FP8
    yield from linear(FP8_BLOCKS, usual_dtype(), (1, 130), device, limit)
    yield from linear(FP8_CHANNELS, usual_dtype(), (2, 300), device, limit)
    if gpu().fp8 != "none":  # vLLM's HIP kernel for few tokens takes only one scale for each tensor.
        x, weight = (normal(rows, 256, seed=rows).to(reference.fp8_dtype(gpu())) for rows in (2, 64))
        product = vllm("model_executor.kernels.linear.fp8.rocm").rocm_per_tensor_float_w8a8_scaled_mm_impl
        if vllm("envs").VLLM_ROCM_USE_SKINNY_GEMM:
            scales = torch.ones(2, 1, device=device)
            run = partial(product, x.to(device), weight.to(device).t(), BFLOAT16, *scales, None)
            yield Case("2 tokens with one scale", run, x.double() @ weight.double().T)


def experts(checkpoint: Checkpoint, counts: tuple[int, ...], device: str) -> Cases:
    model = load(checkpoint, device)
    for tokens in counts:
        x = checkpoint.tokens(tokens, seed=tokens)
        name = f"{tokens} tokens in {checkpoint.format} and {checkpoint.dtype}"
        yield Case(name, partial(model.moe, x.to(device, copy=True)), checkpoint.moe(x))


def plain_experts(device: str) -> Cases:
    return experts(Unquantised(AWQ, head_size=128, experts=4, dtype=usual_dtype()), (3, 9), device)


def integer_experts(device: str) -> Cases:
    yield from experts(
        WithSharedExpert(AWQ, head_size=128, experts=4, dtype=usual_dtype()), (1, 3, 40), device
    )
    yield from experts(Checkpoint(SYMMETRIC, head_size=128, experts=4), (1, 40), device)


def fp8_experts(device: str) -> Cases:
    return experts(Checkpoint(FP8_BLOCKS, head_size=128, experts=4, dtype=usual_dtype()), (1, 40), device)


def fp4_layers(device: str) -> Cases:
    """vLLM has no other kernel for most of these, so with ours off the trial refuses their models."""
    if gpu_is(choice.MXFP4):
        for form in (DENSE_MXFP4, NVFP4):
            yield from linear(form, usual_dtype(), (1, 130), device)


def mxfp4_experts(device: str) -> Cases:
    return experts(GptOss(MXFP4, experts=4, dtype=BFLOAT16), (1, 40), device)


def attention(sizes: tuple[int, int], device: str) -> Cases:
    """The models with the first size of head, gpt-oss and Gemma 4, need bfloat16, and TRITON_ATTN."""
    rare, usual = sizes
    chosen = vllm("v1.attention.selector").get_attn_backend(usual, usual_dtype(), None).get_name()
    layers = [
        (chosen, usual, usual_dtype()),
        *[("TRITON_ATTN", rare, BFLOAT16)] * (not choice.is_disabled("TRITON_ATTN")),
    ]
    steps = {"decode": ((1, 70), (1, 17)), "drafts": ((3, 40),), "prefill": ((1, 18), (21, 37))}
    for backend, size, dtype in layers:
        for step, lengths in steps.items():
            problem = paged.Problem(backend, lengths, 4, 1, size, size, 16, dtype)
            name = f"{backend}'s {step} with heads of {size} in {dtype}"
            yield Case(name, paged.prepare(problem, device), problem.expected())


def gguf_types(device: str) -> Cases:
    from vllm_gfx_card import gguf_layers
    from vllm_gfx_kernels.gguf.blocks import OURS

    checks = [each for kind in OURS for each in gguf_layers.linear(kind, usual_dtype(), device)]
    checks += gguf_layers.experts(usual_dtype(), device) if gpu_is(choice.GGUF) else ()
    return (Case(*each, IN_8_BITS) for each in checks)


def latent_attention(device: str) -> Cases:
    decode = latent.Decode((70, 2), heads=4)
    run = decode.prepare(device)
    yield Case("a decode", lambda: run()[0], decode.expected()[0])


def tower_attention(device: str) -> Cases:
    patches, dtype = (40, 9), usual_dtype()
    qkv = normal(sum(patches), 3, 2, 72, seed=0).to(dtype)
    with vllm("utils.torch_utils").set_default_torch_dtype(dtype):
        layer = vllm("model_executor.layers.attention").MMEncoderAttention(2, 72)
    starts, longest = reference.starts(patches, device), torch.tensor(max(patches))
    run = partial(layer, *qkv.to(device)[None].unbind(2), cu_seqlens=starts, max_seqlen=longest)
    q, k, v = qkv.unbind(1)
    expected = reference.attention(q, k, v, [(count, count) for count in patches], causal=False)
    yield Case(layer.attn_backend.name, run, expected[None])


def delta_nets(device: str) -> Cases:
    prefill = delta_net.Prefill(70, key_heads=1, heads=2, dtype=usual_dtype())
    yield Case("a prefill", prefill.prepare(device), prefill.expected())


def mamba_layers(device: str) -> Cases:
    scan = mamba.Scan(140, heads=2, groups=1)
    yield Case("a prefill", scan.prepare(device), scan.expected())


def switched(kernel: choice.Tuned, name: str, case: Any, device: str) -> Case:
    """vLLM reaches these kernels only from a whole model, so the case itself has ours and vLLM's."""
    run = case.prepare(device, is_stock=not gpu_is(kernel))
    return Case(name, run, case.expected(), 2 * reference.limit(case.dtype))


def delta_decodes(device: str) -> Cases:
    decode = delta_decode.Decode(key_heads=2, heads=4, hidden=320, dtype=usual_dtype())
    yield switched(choice.DELTA_NET, "two steps with drafts", decode, device)


def decoder_layers(device: str) -> Cases:
    yield switched(choice.DECODER, "routing", decoder.Routing(hidden=256, dtype=usual_dtype()), device)
    if gpu_is(choice.DECODER):
        rotation = decoder.Rotation(heads=2, dtype=usual_dtype())
        yield Case("a rotation into the cache", rotation.prepare(device), rotation.expected())


def truncations(device: str) -> Cases:
    yield switched(choice.SAMPLING, "five requests", sampling.Truncation(8192, usual_dtype()), device)


def heads(device: str) -> Cases:
    yield switched(choice.HEAD, "2 tokens", sampling.Head(2, 4096, 256, usual_dtype()), device)


PROBES: dict[str, Callable[[str], Cases]] = {
    "matrix products, norms and activations": basics,
    "16-bit linear layers": plain_linear,
    "emulated bfloat16": emulated,
    "integer linear layers": integer_linear,
    "FP8 linear layers": fp8_linear,
    "MXFP4 and NVFP4 layers": fp4_layers,
    "GGUF layers": gguf_types,
    "16-bit experts": plain_experts,
    "integer experts": integer_experts,
    "FP8 experts": fp8_experts,
    "MXFP4 experts": mxfp4_experts,
    "attention": partial(attention, (64, 128)),
    "attention with large heads": partial(attention, (512, 256)),
    "latent attention": latent_attention,
    "attention in vision towers": tower_attention,
    "delta nets": delta_nets,
    "Mamba 2 layers": mamba_layers,
    "a delta net's decode": delta_decodes,
    "Qwen3.5's norms, router and rotation": decoder_layers,
    "top-k and top-p": truncations,
    "lm_head in two passes": heads,
}
