"""Builds the model on the fake GPU, notes what it takes, and runs a few steps of it."""

from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from typing import Any

from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.gpu.shutdown import free_before_shutdown

from vllm_gfx.trial import engine, kernels
from vllm_gfx.trial.fake_gpu import ranks
from vllm_gfx.trial.fake_gpu.gpu import FakeGpu
from vllm_gfx.trial.fake_gpu.hollow import LARGE
from vllm_gfx.trial.verdict import Verdict

SHORTEST, ENOUGH_TOKENS = 256, 4096
CACHE_BYTES = 3 * 2**30  # Over 2 GiB, as on a card, so that Triton addresses it in the same way.
MOST_BLOCKS = 200_000
ONE_COPY = {"data_parallel_size": 1, "kv_cache_memory_bytes": 1}


class Cache:
    """What the whole model's KV cache takes, or that of some layers, by vLLM's own planner."""

    def __init__(self, config: Any, layers: Any) -> None:
        self.config, self.builder = config, planning.get_kv_cache_config_builder(config)
        self.groups = planning.get_global_kv_cache_groups(config, layers)
        longest = config.model_config.max_model_len
        self.lengths = [*(2**n for n in range(32) if SHORTEST <= 2**n < longest), longest]

    def table(self, layers: Collection[str]) -> tuple[list[list[int]], int]:
        """The bytes that a context of each length needs, and those of one block."""
        plan = self.builder, self.config, [group.for_layers(frozenset(layers)) for group in self.groups]
        block, table = planning._pool_bytes_per_block_from_builder(*plan), []
        for length in self.lengths:
            self.config.model_config.max_model_len = length
            table.append([length, block + planning._max_memory_usage_bytes_from_groups(*plan)])
        return table, block


class Meter:
    """Notes what one GPU takes. `copies` is the data-parallel size, and the copies share the experts."""

    def __init__(self, gpu: FakeGpu, copies: int, is_recurrent: bool) -> None:
        self.tensors, self.copies, self.is_recurrent = gpu.tensors, copies, is_recurrent
        self.cache: Cache | None = None

    def weights(self, executor: Any, into: Verdict) -> None:
        model = (runner := executor.driver_worker.model_runner).get_model()
        small = sum(each.nbytes for each in model.parameters() if each.numel() <= LARGE)
        elsewhere = kernels.experts_bytes(model) * (self.copies - 1) // self.copies
        into.weights_bytes = int(runner.model_memory_usage) + small - elsewhere
        into.host_bytes = self.tensors.host_bytes

    def rest(self, executor: Any, into: Verdict) -> int:
        """Runs the largest batch. Returns the bytes of a block of the cache."""
        self.tensors.peak, config = self.tensors.bytes, executor.vllm_config
        UniProcExecutor.determine_available_memory(executor)
        into.working_bytes = self.tensors.peak - int(executor.driver_worker.model_runner.model_memory_usage)
        layers = executor.get_kv_cache_layer_configs()
        self.cache = self.cache or Cache(config, layers)
        into.cache_bytes, block = self.cache.table(layers[0])
        into.state_bytes = block if self.is_recurrent and not config.model_config.enforce_eager else 0
        return block

    def stage(self, arguments: Namespace, number: int) -> tuple[Verdict, Any]:
        self.tensors.forget()
        with ranks.in_stage(number):
            config = engine.without_a_card(arguments, distributed_executor_backend="mp", **ONE_COPY)
            executor = UniProcExecutor(config)
        self.weights(executor, found := Verdict())
        self.rest(executor, found)
        free_before_shutdown(config)
        return found, executor  # vLLM remembers a model's missing layers by its address, so it must stay.


def divide(verdict: Verdict, stages: Sequence[Verdict]) -> None:
    total = sum(each.weights_bytes or 0 for each in stages)
    verdict.weights_bytes = total // len(stages)
    verdict.host_bytes = sum(each.host_bytes for each in stages) // len(stages)
    verdict.stages = [
        {
            "share": (each.weights_bytes or 0) / total,
            **{key: getattr(each, key) for key in ("working_bytes", "cache_bytes", "state_bytes")},
        }
        for each in stages
    ]


def run(
    gpu: FakeGpu,
    arguments: Namespace,
    verdict: Verdict,
    begin: Callable[[str], None],
    image_prompt: str | None,
) -> None:
    """The steps run on one rank that has every layer. The stages of a pipeline are then built one by one."""
    meter = Meter(gpu, arguments.data_parallel_size, verdict.is_recurrent)
    count = arguments.pipeline_parallel_size
    whole = verdict if count == 1 else Verdict()

    class Executor(UniProcExecutor):  # type: ignore[misc]
        def _init_executor(self) -> None:
            super()._init_executor()
            meter.weights(self, whole)
            begin("running a few steps")

        def determine_available_memory(self) -> list[int]:
            """Enough for the steps. The launcher knows how much there really is."""
            config, block = self.vllm_config, meter.rest(self, whole)
            may_shrink = config.model_config.original_max_model_len == -1
            needed = max(
                size for length, size in whole.cache_bytes if length <= ENOUGH_TOKENS or not may_shrink
            )
            least = 2 * needed + block * config.scheduler_config.max_num_seqs
            return [max(least, min(CACHE_BYTES, block * MOST_BLOCKS))]

    with gpu.running():
        started = engine.start(
            engine.without_a_card(arguments, pipeline_parallel_size=1, **ONE_COPY), Executor
        )
        if not whole.cache_bytes:  # An encoder has no cache.
            whole.cache_bytes = [[started.config.model_config.max_model_len, 0]]
        verdict.steps = list(started.exercise(image_prompt))
        verdict.support, verdict.kernels = kernels.judge(started.runner.get_model(), gpu.tensors.operators)
        if count > 1:
            begin("building each stage of the pipeline")
            free_before_shutdown(started.config)
            built = [meter.stage(arguments, number) for number in range(count)]
            divide(verdict, [found for found, _ in built])
