"""A tiny model through the engine as users get it, with torch.compile and graphs, against transformers.

scripts/nvidia run DIR gfx906 python3 -m dev.whole_model.on_nvidia MODEL REPORT.json
"""

import importlib
import inspect
import json
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from dev.fake_gpu.nvidia import as_amd
from dev.whole_model import checkpoints, comparison
from vllm_gfx.trial.fake_gpu import device

STEP_TOKENS = 256  # Longer prompts are prefilled in chunks, beside other requests' decodes.
BATCHES = ([7], [1, 90, 300, 1300], [33] * 3, [20] * 11)
NEW_TOKENS = 24
ONLY_IN_HIP = "RDNAHybridW4A16LinearKernel,RDNAW8A16LinearKernel"  # vLLM's own, which have no stand-in.


def allow_an_older_torch() -> None:
    """vLLM needs torch 2.12 to keep what it compiles, and for one argument. A machine with a GPU may have 2.11."""
    splitting = importlib.import_module("torch.fx.passes.split_module")
    if "tuple_return" not in inspect.signature(split := splitting.split_module).parameters:
        vars(splitting)["split_module"] = lambda *given, tuple_return=False, **named: split(*given, **named)
        os.environ.update(VLLM_DISABLE_COMPILE_CACHE="1", VLLM_USE_AOT_COMPILE="0", VLLM_USE_LAYERNAME="0")


def run(name: str, folder: Path) -> dict[str, Any]:
    began = time.monotonic()
    os.environ.update(
        device.ONE_PROCESS, VLLM_CACHE_ROOT=str(folder / "cache"), VLLM_DISABLED_KERNELS=ONLY_IN_HIP
    )
    allow_an_older_torch()
    model, expected = checkpoints.save_tiny(name, folder)
    vllm = importlib.import_module("vllm")
    device.inspect_models_here()
    llm = vllm.LLM(
        str(model),
        dtype="bfloat16" if "bf16" in name else "float16",
        skip_tokenizer_init=True,
        language_model_only=True,
        max_num_seqs=16,
        max_num_batched_tokens=STEP_TOKENS,
        kv_cache_memory_bytes=2**29,
        gpu_memory_utilization=0.02,  # Many of these share the GPU.
    )
    started, results, graph = time.monotonic(), [], torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        for lengths in BATCHES:
            prompts = [
                {"prompt_token_ids": torch.randint(checkpoints.VOCABULARY, [n]).tolist()} for n in lengths
            ]
            sampling = vllm.SamplingParams(
                temperature=0,
                max_tokens=NEW_TOKENS,
                logprobs=0,
                prompt_logprobs=0,
                ignore_eos=True,
                detokenize=False,
            )
            results += llm.generate(prompts, sampling, use_tqdm=False)
    return {
        "errors": asdict(comparison.compare(expected.cuda(), results)),
        "compilation": llm.llm_engine.vllm_config.compilation_config.mode.name,
        "graph_replays": replay.call_count,
        "launches": +as_amd.LAUNCHES,
        "in_torch": as_amd.IN_TORCH,
        "seconds": {"start": round(started - began), "all": round(time.monotonic() - began)},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[2]).write_text(json.dumps(run(sys.argv[1], Path(scratch))))
