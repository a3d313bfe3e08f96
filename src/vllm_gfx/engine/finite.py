"""Fails a request whose logits or pooled output are not finite, and leaves the other requests alone.

The worker's half runs on the GPU and reads nothing back. Its counts travel with the sampled tokens.
"""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


def screen(logits: Tensor) -> Tensor:
    """1 for each row that has a NaN, a +inf or no finite value, and 0 for the rest. A masked token is -inf.

    Such a row is set to zero. From NaN a sampler may draw a token outside the vocabulary, and the next step
    would look that up before the request has failed.
    """
    spoiled = ~logits.amax(dim=-1).isfinite()
    logits.masked_fill_(spoiled[:, None], 0)
    return spoiled.int()


def screen_step(runner: Any, logits: Tensor, batch: Any, is_masked: bool) -> Tensor:
    """The same for a GPU runner. Our sampler does it in its own kernels."""
    ours = getattr(runner.sampler, "screen", None)
    spoiled = ours and ours(logits, batch, is_masked, runner.rejection_sampler)
    return screen(logits) if spoiled is None else spoiled


def by_request(spoiled: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
    """How many of each request's first `counts` rows are spoiled. The rest follow a rejected draft."""
    before = spoiled.new_zeros(len(spoiled) + 1)
    before[1:] = spoiled.cumsum(0)
    return before[starts + counts] - before[starts]


def mark(runner: Any, sampled: Any, spoiled: Tensor, batch: Any, shards: object) -> None:
    """Puts the marks in a GPU runner's SamplerOutput. Gathering `shards` sums the rows of each request."""
    if sampled is None:
        return
    if batch.num_draft_tokens and shards is None:
        uses_every_row = runner.rejection_sampler is None  # A diffusion model does.
        counts = batch.cu_num_logits.diff() if uses_every_row else sampled.num_sampled
        spoiled = getattr(runner.sampler, "by_request", by_request)(spoiled, batch.cu_num_logits[:-1], counts)
    sampled.num_nans = spoiled


def is_spoiled(output: Any, request_id: str, is_answering: bool) -> bool:
    """Whether a request's share of a ModelRunnerOutput, which is on the CPU, rests on such values.

    A step in the middle of a prompt is not answering: its logits are thrown away.
    """
    if is_answering and output.num_nans_in_logits and output.num_nans_in_logits.get(request_id):
        return True
    if output.pooler_output:
        pooled = output.pooler_output[output.req_ids.index(request_id)]
        return pooled is not None and not pooled.isfinite().all()
    prompt = output.prompt_logprobs_dict.get(request_id)
    scores = prompt and prompt.logprobs, output.prompt_token_id_logprobs_dict.get(request_id)
    return any(each is not None and not (each < math.inf).all() for each in scores)


def fail(scheduler: Any, request: Any) -> list[int]:
    """Ends a request with the cure as its stop reason. Returns the blocks to wipe."""
    request.status = type(request.status).FINISHED_ERROR
    request.stop_reason = explanation(scheduler.vllm_config.model_config.dtype)
    request.resumable = False
    logging.getLogger("vllm.finite").error("Request %s failed. %s", request.request_id, request.stop_reason)
    blocks = forget(scheduler.kv_cache_manager, request.request_id)
    return (
        blocks if scheduler.connector is None else []
    )  # A connector may be loading into one as it is wiped.


def forget(cache: Any, request_id: str) -> list[int]:
    """Take a request's blocks out of a KVCacheManager's prefix cache. Returns those that no other one holds.

    They are to be wiped. Kernels mask a slot by multiplying it by zero, so a NaN that is left in a block
    would fail its next owner too.
    """
    blocks = [block for group in cache.get_blocks(request_id).blocks for block in group if not block.is_null]
    cache.evict_blocks({block.block_id for block in blocks})
    return [block.block_id for block in blocks if block.ref_cnt == 1]


def explanation(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    cure = (
        "It overflows in that type. Start the server with --dtype bfloat16."
        if name == "float16"
        else "Check that its files are whole. Then start the server without a quantized --kv-cache-dtype, "
        "with another --attention-backend, or with --dtype float32."
    )
    return f"The model's output is not finite (NaN or infinity) in {name}. {cure}"
