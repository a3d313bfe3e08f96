"""Builds the model on the fake GPU, notes what it takes, and runs a few steps of it."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from vllm_gfx.trial import engine, kernels
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.hollow import LARGE
from vllm_gfx.trial.verdict import Verdict

SHORTEST, ENOUGH_TOKENS = 256, 4096
CACHE_BYTES = 3 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.
MOST_BLOCKS = 200_000


def cache_table(config: Any, layers: Any) -> tuple[list[list[int]], int]:
    """By vLLM's own planner: the bytes that a context of each length needs, and those of one block."""
    groups = planning.get_global_kv_cache_groups(config, layers)
    builder, longest = planning.get_kv_cache_config_builder(config), config.model_config.max_model_len
    block = planning._pool_bytes_per_block_from_builder(builder, config, groups)
    table = []
    for length in (*(2**n for n in range(32) if SHORTEST <= 2**n < longest), longest):
        config.model_config.max_model_len = length
        table.append([length, block + planning._max_memory_usage_bytes_from_groups(builder, config, groups)])
    return table, block


def run(
    gpu: FakeGpu,
    arguments: Namespace,
    verdict: Verdict,
    begin: Callable[[str], None],
    image_prompt: str | None,
) -> None:
    """One rank is built. It has every layer, so its sizes are then divided among the stages of a pipeline."""
    stages, copies, tensors = arguments.pipeline_parallel_size, arguments.data_parallel_size, gpu.tensors

    class Executor(UniProcExecutor):  # type: ignore[misc]
        def _init_executor(self) -> None:
            super()._init_executor()
            runner = self.driver_worker.model_runner
            model = runner.get_model()
            small = sum(each.nbytes for each in model.parameters() if each.numel() <= LARGE)
            elsewhere = kernels.experts_bytes(model) * (copies - 1) // copies
            self.weights = int(runner.model_memory_usage)
            verdict.weights_bytes = (self.weights + small - elsewhere) // stages
            verdict.host_bytes = tensors.host_bytes // stages
            begin("running a few steps")

        def determine_available_memory(self) -> list[int]:
            """Enough for the steps. The launcher knows how much there really is."""
            config, tensors.peak = self.vllm_config, tensors.bytes
            super().determine_available_memory()
            verdict.working_bytes = tensors.peak - self.weights
            table, block = cache_table(config, self.get_kv_cache_layer_configs())
            verdict.cache_bytes = [[length, size // stages] for length, size in table]
            if verdict.is_recurrent and not config.model_config.enforce_eager:
                verdict.state_bytes = block // stages
            may_shrink = config.model_config.original_max_model_len == -1
            needed = max(size for length, size in table if length <= ENOUGH_TOKENS or not may_shrink)
            return [
                max(
                    2 * needed + block * config.scheduler_config.max_num_seqs,
                    min(CACHE_BYTES, block * MOST_BLOCKS),
                )
            ]

    alone = {"pipeline_parallel_size": 1, "data_parallel_size": 1, "kv_cache_memory_bytes": 1}
    with gpu.running():
        started = engine.start(engine.without_a_card(arguments, **alone), Executor)
        if not verdict.cache_bytes:  # An encoder has no cache.
            verdict.cache_bytes = [[started.config.model_config.max_model_len, 0]]
        verdict.steps = list(started.exercise(image_prompt))
        verdict.support, verdict.kernels = kernels.judge(started.runner.get_model(), tensors.operators)
