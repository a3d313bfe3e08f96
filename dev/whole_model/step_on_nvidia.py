"""A model at its real size with random weights, compiled and in graphs: how long does each kind of step take?

scripts/nvidia run DIR gfx906 python3 -m dev.whole_model.step_on_nvidia FOLDER REPORT.json [LOCK]

It takes the lock once it has started, so that several engines can start together and still be timed alone.
"""

import fcntl
import importlib
import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

from dev.whole_model import on_nvidia
from vllm_gfx.trial.fake_gpu import device

CONTEXT, PROMPT, STEPS, ROUNDS = 512, 2048, 50, 3


def milliseconds(llm: Any, streams: int, context: int, tokens: int) -> float:
    sampling = importlib.import_module("vllm").SamplingParams(
        temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False
    )
    prompts = [{"prompt_token_ids": each} for each in torch.randint(1000, 9000, [streams, context]).tolist()]
    began = time.perf_counter()
    llm.generate(prompts, sampling, use_tqdm=False)
    return 1000 * (time.perf_counter() - began)


def measure(llm: Any) -> dict[str, float]:
    def decode(streams: int) -> float:
        return (
            milliseconds(llm, streams, CONTEXT, 4 + STEPS) - milliseconds(llm, streams, CONTEXT, 4)
        ) / STEPS

    return {"decode of 1": decode(1), "decode of 8": decode(8), "prefill": milliseconds(llm, 1, PROMPT, 1)}


def main(folder: str, report: str, lock: str = os.devnull) -> None:
    os.environ.update(device.ONE_PROCESS)
    on_nvidia.allow_an_older_torch()
    vllm = importlib.import_module("vllm")
    device.inspect_models_here()
    (weights := importlib.import_module("vllm_gfx_card.tune.weights")).register()
    llm = vllm.LLM(
        folder,
        load_format=weights.FORMAT,
        skip_tokenizer_init=True,
        language_model_only=True,
        max_num_seqs=8,
        max_num_batched_tokens=PROMPT,
        max_model_len=2 * PROMPT,
        kv_cache_memory_bytes=3 * 2**30,
        gpu_memory_utilization=0.1,
    )
    with open(lock) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        _, *rounds = (measure(llm) for _ in range(1 + ROUNDS))
    times = {name: round(statistics.median(each[name] for each in rounds), 2) for name in rounds[0]}
    Path(report).write_text(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
