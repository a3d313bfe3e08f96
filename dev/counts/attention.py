"""Attention on a long context: our kernel beside each of vLLM's backends."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch

from dev import interpreter
from dev.counts import rdna_attention
from dev.fake_gpu import hip_host, rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.interpreter.timing import cards
from dev.interpreter.timing.estimate import Estimate
from dev.setup import source
from vllm_gfx import markdown
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.unified import Batch
from vllm_gfx_hardware import choice, targets

NOTE = (
    "This is one layer of Qwen3.5-27B, in the type that each card runs it in. A cell has the vector instructions "
    "for each KiB of K and V, and then the estimated microseconds, both with the merging of segments. The time "
    "model takes what several workgroups read to come from memory once. ROCM_RDNA_ATTN is counted for decodes only."
)
LONG = 30720  # An agent's context, which the workgroups of an MI50 share evenly.
QWEN_27B = Batch((), 24, 4, 256, block_size=784)
# The new tokens, the keys and the type of the cache.
STEPS = [
    *((tokens, LONG, "auto") for tokens in (1, 3, 4)),
    *((1, LONG, cache) for cache in ("int8_per_token_head", "fp8")),
    *((16, 2048, "auto"), (128, 1024, "auto"), (256, 256, "auto")),
]
Call = Callable[[], object]
calls: list[hip_host.Call] = []
"""Those of our operators since `install`."""


@cache
def install(target: str) -> None:
    """From now on, this process runs every attention kernel in the interpreter."""
    triton_offline.install(target)
    hip_host.install(target, calls.append)


def on(target: str, function: Callable[..., object], *arguments: object, **options: Any) -> Any:
    def child() -> object:
        install(target)
        return function(*arguments)

    return rocm_platform.run(source.patched([target]), target, child, **options)


def ours(batch: Batch, target: str) -> Call:
    from vllm_gfx_kernels.attention import adapter

    gpu = targets.table()[target]
    units = cards.of(target).compute_units * gpu.wave // 64  # On RDNA, torch counts them in pairs.
    return patch.object(adapter, "device", lambda: (units, not gpu.lacks_matrix_unit))(
        batch.prepare("cpu")[0]
    )


def triton_attn(batch: Batch, _: str) -> Call:
    with patch.dict(os.environ, {choice.ATTENTION.switch: "1"}):
        return batch.prepare("cpu")[0]


def segmented(batch: Batch, target: str) -> Call | None:
    if batch.cache_type != "auto" or targets.table()[target].family != "rdna":
        return None
    cache, table = batch.cache("cpu")
    keys, values = (each.contiguous() for each in cache.transpose(1, 2).chunk(2, dim=-1))
    step, query, one = batch.metadata(table), batch.query(), torch.ones(1)
    call = partial(
        vllm("v1.attention.ops.segmented_attention").segmented_attention,
        *(query, None, None, torch.empty_like(query), "auto", keys, values, table, step.query_start_loc),
        *(step.seq_lens, step.max_seq_len, step.max_query_len, one, one, batch.head_size**-0.5),
        use_tuned_config=False,
    )
    return patch.object(torch.Tensor, "is_cuda", True)(call)  # Or it runs TRITON_ATTN's kernel.


BACKENDS: dict[str, Callable[[Batch, str], Call | None]] = {
    "ours": ours,
    "TRITON_ATTN": triton_attn,
    "ROCM_SEGMENTED_ATTN": segmented,
    "ROCM_RDNA_ATTN": rdna_attention.decode,
}


def estimated(call: Call) -> list[Estimate]:
    with interpreter.estimating(workgroups=4) as found, triton_offline.capture(execute):
        call()
    return found


def per_kib(launches: list[Estimate], batch: Batch) -> float:
    return sum(each.vector_instructions for each in launches) * 1024 / batch.kv_bytes


def counted(batch: Batch, target: str) -> float:
    """Our instructions for each KiB, from every workgroup. A sample misjudges a launch in which few have work."""
    calls.clear()
    ours(batch, target)()
    return sum(each.counts.vector_instructions for each in calls) * 1024 / batch.kv_bytes


def cell(batch: Batch, call: Call | None) -> str:
    if call is None:
        return "-"
    try:
        found = estimated(call)
    except interpreter.Unsupported:
        return "cannot be interpreted"
    return f"{per_kib(found, batch):,.0f}; {sum(each.us for each in found):,.0f} µs"


def rows(target: str) -> Iterator[list[str]]:
    dtype = torch.float16 if targets.table()[target].bf16 == "no" else torch.bfloat16
    for tokens, keys, cache_type in STEPS:
        batch = replace(QWEN_27B, lengths=((tokens, keys),), cache_type=cache_type, dtype=dtype)
        cells = [cell(batch, backend(batch, target)) for backend in BACKENDS.values()]
        yield [target, str(tokens), f"{keys:,}", cache_type, *cells]


def text() -> str:
    found = [row for target in cards.CARDS for row in on(target, lambda name: list(rows(name)), target)]
    return markdown.joined(NOTE, markdown.table(["target", "new tokens", "keys", "cache", *BACKENDS], found))
