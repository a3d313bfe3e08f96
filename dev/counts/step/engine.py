"""Takes each model through its three steps."""

import multiprocessing
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from dev.counts.step import CONTEXT, MODELS, ROUNDED, STEPS, STREAMS, TARGET, Costs
from dev.counts.step.sample import Cost
from dev.counts.step.tally import Tally
from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.compiled import Compiled
from dev.fake_gpu.interpreted import Memory
from dev.models import check, checkpoints
from dev.setup.workspace import Failure
from vllm_gfx_hardware import choice

OPTIONS = {
    "compilation_config": {"mode": 0, "cudagraph_mode": "NONE"},
    "async_scheduling": False,  # So that one call is one step.
    "enable_prefix_caching": False,
    "max_model_len": 2 * CONTEXT,
    "max_num_seqs": STREAMS,
    "max_num_batched_tokens": STREAMS * CONTEXT,
    "kv_cache_memory_bytes": 8 * 2**30,
}


@cache
def fake_gpu() -> Compiled:
    """It takes over the process, and forks inherit it."""
    gpu: Compiled = check.set_up_fake_gpu(TARGET)
    triton_offline.compile_only_what_runs()
    return gpu


def count(name: str, is_rounded: bool) -> dict[str, Any]:
    """With its 16-bit layers rounded at load, only the decode of one stream is counted."""
    os.environ[choice.ROUNDING] = str(int(is_rounded))
    gpu = fake_gpu()
    format, plain = MODELS[name]
    settings = checkpoints.config(name, format, is_cut=False)
    if plain:
        settings["quantization_config"]["modules_to_not_convert"] += plain
    gpu.tensors = tally = Tally(TARGET)
    gpu.memory = memory = Memory(Counter())
    vars(gpu).update(launched=tally.triton)
    found = {}
    with check.start(gpu, settings, ["--language-model-only"], load_format="dummy", **OPTIONS) as started:
        tally.host = memory

        def step(kind: str, requests: int) -> None:
            with tally.step() as costs:
                answered = [each for each in started.llm.step() if not each.finished]
            if len(answered) != requests:
                raise Failure(
                    f"{name}'s step of {kind} answered {len(answered)} requests, and not {requests}"
                )
            found[kind] = {kernel: asdict(cost) for kernel, cost in costs.items()}

        one, several, prefill = STEPS
        started.add("0", started.prompt(CONTEXT, 7))
        if is_rounded:
            started.answer("0")
            step(one, 1)
            return found
        step(prefill, 1)
        step(one, 1)
        for number in range(1, STREAMS):
            started.add(str(number), started.prompt(CONTEXT, 7))
        started.answer(str(STREAMS - 1))
        step(several, STREAMS)
    return found


def count_all() -> dict[tuple[str, bool], dict[str, Costs]]:
    """By the model, and whether it is rounded at load."""
    fake_gpu()
    cases = [*((name, False) for name in MODELS), (ROUNDED, True)]
    with ProcessPoolExecutor(len(MODELS), multiprocessing.get_context("fork")) as processes:
        found = processes.map(partial(rocm_platform.forked, count), *zip(*cases, strict=True))
    return {
        case: {
            step: {kernel: Cost(**cost) for kernel, cost in costs.items()} for step, costs in steps.items()
        }
        for case, steps in zip(cases, found, strict=True)
    }
