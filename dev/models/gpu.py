"""Takes over a process, so that vLLM's engine starts in it as on one GPU of a target. It cannot be undone."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from dev.audit import triton_budgets
from dev.fake_gpu import gguf_hip, rocm_platform, triton_offline
from dev.fake_gpu.rocm_platform import MEMORY_BYTES
from dev.models import compiled
from dev.models.hollow import Hollow
from dev.setup import engine, flash_attn, source
from dev.setup.wheels import SITE_PACKAGES
from dev.whole_model import memory
from vllm_gfx_hardware import targets

SHARED_IMPORTS = (
    *("v1.engine.llm_engine", "v1.engine.core", "v1.worker.gpu.model_runner"),
    *(
        "model_executor.models.qwen3_5",
        "model_executor.models.gemma4_mm",
        "model_executor.warmup.kernel_warmup",
    ),
)
"""Forks of the process inherit these."""


def vllm(module: str) -> Any:
    return importlib.import_module(f"vllm.{module}")


@dataclass
class Gpu:
    tensors: Hollow = field(default_factory=Hollow)
    kernels: dict[bytes, triton_budgets.Usage] = field(default_factory=dict)
    """Triton's, by their code."""
    captured: set[bytes] = field(default_factory=set)
    """Those that a graph holds, and so every decode runs."""
    is_capturing: bool = False

    @contextmanager
    def capture(self, *_: object, **__: object) -> Iterator[None]:
        self.is_capturing = True
        yield
        self.is_capturing = False

    def launched(self, launch: triton_offline.Launch) -> None:
        if launch.code_object not in self.kernels:
            self.kernels[launch.code_object] = triton_budgets.usage(
                launch.code_object, launch.metadata.shared
            )
        if self.is_capturing:
            self.captured.add(launch.code_object)
        sample({argument.name: argument.value for argument in launch.arguments})


def sample(arguments: Mapping[str, Any]) -> None:
    """The one result of a kernel that is made up. With no token sampled, a request would never decode."""
    if (counts := arguments.get("num_sampled_ptr")) is not None:
        counts.fill_(1)


def compile_nothing() -> None:
    """For a question of memory alone. Triton's kernels take none of their own."""

    def run(kernel: Any, *values: object, **named: object) -> None:
        sample(dict(zip(kernel.arg_names, values, strict=False)) | named)

    importlib.import_module("triton.runtime").JITFunction.run = run


@dataclass
class Group:
    """The first of some ranks. The others are taken to hold what it holds."""

    world_size: int = 1
    rank = rank_in_group = local_rank = first_rank = 0
    is_first_rank = True
    device_communicator = None
    device = torch.device("cuda")

    def __post_init__(self) -> None:
        self.ranks = list(range(self.world_size))
        self.is_last_rank = self.world_size == 1
        self.cpu_group = self.device_group = torch.distributed.new_group(self.ranks)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def all_gather(self, tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
        return torch.cat([tensor] * self.world_size, dim)

    def gather(self, tensor: torch.Tensor, dst: int = 0, dim: int = -1) -> torch.Tensor:
        return self.all_gather(tensor, dim)

    def barrier(self) -> None:
        pass

    destroy = barrier

    def graph_capture(self, context: object = None) -> nullcontext[object]:
        return nullcontext(context)


def join_groups(config: Any, *_: object) -> None:
    size = config.parallel_config.tensor_parallel_size
    torch.distributed.init_process_group("fake", rank=0, world_size=size, store=FakeStore())
    groups = {name: Group(size) for name in ("_WORLD", "_TP", "_EP", "_ETP")}
    groups |= {name: Group() for name in ("_PP", "_PP_SINGLE_STAGE", "_DP", "_DCP", "_PCP")}
    vars(vllm("distributed.parallel_state")).update(groups, _NODE_COUNT=1)


class Graph(memory.Idle):
    """Its capture runs the kernels, and its replay has nothing to do."""

    replay = reset = capture_begin = capture_end = memory.Idle.__init__


def report_memory(tensors: Hollow) -> None:
    def reset_peak(*_: object) -> None:
        tensors.peak = tensors.bytes

    answers = {
        "get_memory_info": lambda *_: (MEMORY_BYTES - tensors.bytes, MEMORY_BYTES),
        "memory_allocated": lambda *_: tensors.bytes,
        "memory_reserved": lambda *_: tensors.bytes,
        "max_memory_allocated": lambda *_: tensors.peak,
        "reset_peak_memory_stats": reset_peak,
        "memory_stats": lambda *_: {
            "allocated_bytes.all.peak": tensors.peak,
            "allocated_bytes.all.current": tensors.bytes,
        },
    }
    vars(torch.accelerator).update(answers)
    vars(torch.cuda).update(answers, mem_get_info=lambda *_: (MEMORY_BYTES - tensors.bytes, MEMORY_BYTES))


def take_over(target: str, env: dict[str, str]) -> Gpu:
    tree, gpu = source.patched([target]), Gpu()
    sys.path += [str(flash_attn.patched()), str(engine.media() / SITE_PACKAGES)]
    if not targets.table()[target].lacks_matrix_unit:  # vLLM uses it on no other GPU.
        sys.path.append(str(source.triton_kernels()))
    compiled.install(tree, target)
    gguf_hip.load(target, lambda *_: 0)
    rocm_platform.pretend(tree, rocm_platform.Host((target, target)), env | rocm_platform.ONE_PROCESS)
    triton_offline.install(target)
    memory.stand_in_for_the_driver()
    report_memory(gpu.tensors)
    vars(torch.cuda).update(CUDAGraph=Graph, graph=gpu.capture, graph_pool_handle=lambda: (0, 0))
    vars(torch.cuda).update(device=memory.Idle)
    vars(torch.library).update(wrap_triton=lambda kernel: kernel)  # Nothing traces it.
    rocm_platform.inspect_models_here()
    vllm("v1.worker.gpu_worker").init_worker_distributed_environment = join_groups
    for module in SHARED_IMPORTS:
        vllm(module)
    importlib.import_module(
        "triton.runtime.cache"
    ).triton_key()  # It hashes all of Triton, and forks inherit it.
    return gpu
