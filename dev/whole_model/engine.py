"""Starts vLLM's `LLM` as a gfx target. It takes over the process, which must not have imported vLLM."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dev.fake_gpu import gguf_hip, hip_host, rocm_platform, triton_dry_run, triton_launch, triton_offline
from dev.setup import source
from dev.whole_model import memory, operators

KV_CACHE_BYTES = 2**28


@dataclass
class Tally:
    """What ran as machine code, and what ran in torch, by name."""

    launches: Counter[str] = field(default_factory=Counter)
    in_torch: Counter[str] = field(default_factory=Counter)
    instructions: int = 0

    def clear(self) -> None:
        self.launches.clear()
        self.in_torch.clear()
        self.instructions = 0


@contextmanager
def start(
    model: str | Path,
    target: str,
    length: int,
    tally: Tally,
    on_launch: Callable[[], object] = lambda: None,
    tokenizer: str | None = None,
    **options: object,
) -> Iterator[Any]:
    """An engine for one request at a time, with up to `length` tokens in a step. `options` are those of `LLM`."""
    tree = source.patched([target])
    gpu = memory.GpuIsHost(tally.in_torch)

    def count(name: str, instructions: int) -> None:
        tally.launches[name] += 1
        tally.instructions += instructions
        on_launch()

    def run_tritons(launch: triton_offline.Launch) -> None:
        if min(launch.grid):
            with torch._C.DisableTorchFunction():
                count(launch.name, triton_launch.execute(launch, reachable=gpu.reachable()).instructions)

    hip_host.install(target, lambda call: count(call.launch.function, call.counts.instructions))
    llm = None
    if str(model).endswith(".gguf"):  # Its kernels would take minutes over the warm-up.
        gguf_hip.install(target, count, lambda: llm is not None)
    operators.install(tree, "CPU", tally.in_torch)
    rocm_platform.pretend(tree, target, rocm_platform.ONE_PROCESS)
    triton_offline.install(target)
    triton_offline.compile_only_what_runs()
    memory.stand_in_for_the_driver()
    triton_dry_run.do_without_pictures()
    vllm = importlib.import_module("vllm")
    type(importlib.import_module("vllm.platforms").current_platform).dist_backend = "gloo"
    rocm_platform.inspect_models_here()
    with gpu, triton_offline.listen(run_tritons):
        llm = vllm.LLM(
            str(model),
            tokenizer=tokenizer,
            skip_tokenizer_init=tokenizer is None,
            enforce_eager=True,  # Inductor would compile for the CPU.
            enable_prefix_caching=False,
            max_model_len=-1,  # As much as the cache holds.
            max_num_seqs=1,
            max_num_batched_tokens=length,
            kv_cache_memory_bytes=KV_CACHE_BYTES,
            **options,
        )
        yield llm


def answer(llm: Any, prompt: list[int], tokens: int, logprobs: int) -> Any:
    """The greedy continuation, as a RequestOutput."""
    sampling = importlib.import_module("vllm").SamplingParams(
        temperature=0, max_tokens=tokens, logprobs=logprobs, detokenize=False
    )
    return llm.generate({"prompt_token_ids": prompt}, sampling, use_tqdm=False)[0]
