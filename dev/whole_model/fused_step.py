"""A tiny Qwen3.5 through the fused decode, our sampler and lm_head's two passes, against transformers.

scripts/nvidia run DIR gfx906 python3 -m dev.whole_model.fused_step MODEL DRAFTS REPORT.json
"""

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from dev.whole_model import checkpoints, comparison
from vllm_gfx.trial.fake_gpu import device

TOP_K = 5
MTP = {"method": "mtp", "num_speculative_tokens": 2}
# A random draft is never right, so only a synthetic rate leaves the states that follow an accepted one.
DRAFTS: dict[str, dict[str, Any] | None] = {
    "none": None,
    "accepted": MTP | {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [0.7, 0.5]},
    "greedy": MTP,
    "sampled": MTP | {"draft_sample_method": "probabilistic"},
}


def save(name: str, folder: Path) -> tuple[Path, Any]:
    model, expected = checkpoints.save_tiny(name, folder)
    checkpoints.add_draft(model)
    return model, expected


def shortfalls(model: Any, result: Any, top_k: int) -> Iterator[float]:
    """By how much each token's logit is under the least that top-k allows."""
    prompt, tokens = result.prompt_token_ids, result.outputs[0].token_ids
    logits = model(torch.tensor([[*prompt, *tokens]], device=model.device)).logits[0, len(prompt) - 1 :]
    for row, token in zip(logits, tokens, strict=False):
        yield float(row.topk(top_k).values[-1] - row[token])


def exercise(llm: Any, expected: Any, batches: Sequence[Sequence[int]], tokens: int) -> dict[str, Any]:
    """`batches` has the lengths of each one's prompts."""
    torch.manual_seed(0)

    def answers(**how: object) -> Iterator[Any]:
        settings = importlib.import_module("vllm").SamplingParams(
            max_tokens=tokens, ignore_eos=True, detokenize=False, seed=1, **how
        )
        for lengths in batches:
            prompts = [
                {"prompt_token_ids": torch.randint(checkpoints.VOCABULARY, [n]).tolist()} for n in lengths
            ]
            yield from llm.generate(prompts, settings, use_tqdm=False)

    cut = answers(temperature=0.9, top_k=TOP_K, top_p=0.95)
    missed = [each for result in cut for each in shortfalls(expected, result, TOP_K)]
    missed += [each for result in answers(temperature=0) for each in shortfalls(expected, result, 1)]
    errors = comparison.compare(expected, answers(temperature=0, logprobs=5))
    return {"errors": asdict(errors), "shortfall": max(missed)}


def on_nvidia(name: str, drafts: str, folder: Path) -> dict[str, Any]:
    from dev.fake_gpu.nvidia import as_amd
    from dev.whole_model.on_nvidia import ONLY_IN_HIP, allow_an_older_torch

    os.environ.update(
        device.ONE_PROCESS, VLLM_CACHE_ROOT=str(folder / "cache"), VLLM_DISABLED_KERNELS=ONLY_IN_HIP
    )
    allow_an_older_torch()
    model, expected = save(name, folder)
    vllm = importlib.import_module("vllm")
    device.inspect_models_here()
    llm = vllm.LLM(
        str(model),
        dtype="bfloat16" if "bf16" in name else "float16",
        skip_tokenizer_init=True,
        speculative_config=DRAFTS[drafts],
        max_num_seqs=8,
        max_num_batched_tokens=256,
        kv_cache_memory_bytes=2**29,
        gpu_memory_utilization=0.02,  # Many of these share the GPU.
    )
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        report = exercise(llm, expected.cuda(), ([7], [1, 90, 300], [20] * 7), 24)
    return report | {"graph_replays": replay.call_count, "launches": +as_amd.LAUNCHES}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[3]).write_text(json.dumps(on_nvidia(sys.argv[1], sys.argv[2], Path(scratch))))
