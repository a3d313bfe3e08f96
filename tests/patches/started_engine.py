"""Run in a process of its own: starts whole engines on a fake gfx906, and writes what they did as JSON."""

import json
import random
import re
import sys
from pathlib import Path

import torch

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.checkout import Skipped
from dev.models import check, checkpoints, weights

TARGET = "gfx906"


def start(name, form, **options):
    flags = ["--language-model-only", "--max-num-seqs", "4", "--max-model-len", "8192"]
    return check.start(gpu, checkpoints.config(name, form), flags, **options)


def without(name, form, pattern):
    """Why a checkpoint that lacks these tensors does not start."""
    save = weights.save_zeros

    def save_fewer(tensors, file):
        kept = {name: each for name, each in tensors.items() if not re.search(pattern, name)}
        assert len(kept) < len(tensors)
        save(kept, file)

    weights.save_zeros = save_fewer
    try:
        with start(name, form, kv_cache_memory_bytes=2**30):
            return "it starts"
    except ValueError as error:
        return str(error)


def reused(name, form, blocks):
    """The tokens of a turn that its next turn finds in the cache, on a quiet server and on a busy one."""
    from vllm import SamplingParams

    numbers, ended = random.Random(1), {}
    options = {"kv_cache_memory_bytes": 2**30, "num_gpu_blocks_override": blocks, "load_format": "dummy"}

    def ask(name, before=(), more=4000, answer=1):
        tokens = [*before, *numbers.choices(range(3, 200), k=more)]
        sampling = SamplingParams(max_tokens=answer, ignore_eos=True, temperature=0, detokenize=False)
        started.llm.add_request(name, {"prompt_token_ids": tokens}, sampling)
        return tokens

    def wait(name):
        while name not in ended:
            ended.update({each.request_id: each for each in started.llm.step() if each.finished})
        return ended[name].num_cached_tokens

    def second_turn(name, others):
        prompt = ask(name, more=5000, answer=100)
        for _ in range(40):
            started.llm.step()
        for other in (f"{name} beside {n}" for n in range(others)):
            ask(other)
            wait(other)
        assert name not in ended
        wait(name)
        ask(f"{name} again", prompt, 500)
        return wait(f"{name} again")

    with start(name, form, **options) as started:
        return [second_turn("alone", 0), second_turn("in company", 6)]


def cache_bytes(autotuner_bytes):
    """An autotuner takes buffers of its own in the first pass of a start that finds no results in its cache."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    passes, run = [], GPUModelRunner._dummy_run

    def tuning(*arguments, **named):
        passes.append(len(torch.empty(0 if passes else autotuner_bytes, dtype=torch.uint8, device="cuda")))
        return run(*arguments, **named)

    GPUModelRunner._dummy_run = tuning
    with start("Qwen3-0.6B", "16-bit", load_format="dummy") as started:
        return started.llm.model_executor.driver_worker.available_kv_cache_memory_bytes


gpu = check.set_up_fake_gpu(TARGET, Skipped)
found = [rocm_platform.forked(globals()[name], *arguments) for name, *arguments in json.loads(sys.argv[2])]
Path(sys.argv[1]).write_text(json.dumps(found))
