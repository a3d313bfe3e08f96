"""vLLM's process groups, as a stage's first rank sees them. Its other ranks are taken to hold what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
from torch import Tensor

STAGE = ContextVar("stage", default=0)


@dataclass
class Group:
    world_size: int = 1
    rank = rank_in_group = local_rank = first_rank = 0
    device_communicator = None
    device = torch.device("cuda")

    def __post_init__(self) -> None:
        self.ranks = list(range(self.world_size))
        self.last_rank = self.world_size - 1
        known = self.ranks[: torch.distributed.get_world_size()]  # torch knows of one stage only.
        self.cpu_group = self.device_group = torch.distributed.new_group(known)

    @property
    def is_first_rank(self) -> bool:
        return self.rank_in_group == 0

    @property
    def is_last_rank(self) -> bool:
        return self.rank_in_group == self.last_rank

    def make_sibling_device_group(self, group_desc: str) -> Any:
        return self.device_group

    def all_reduce(self, tensor: Tensor) -> Tensor:
        return tensor

    def all_gather(self, tensor: Tensor, dim: int = -1) -> Tensor:
        return torch.cat([tensor] * self.world_size, dim)

    def gather(self, tensor: Tensor, dst: int = 0, dim: int = -1) -> Tensor:
        return self.all_gather(tensor, dim)

    def reduce_scatter(self, tensor: Tensor, dim: int = -1) -> Tensor:
        return tensor.chunk(self.world_size, dim)[0].contiguous()

    def barrier(self) -> None:
        pass

    destroy = barrier

    def graph_capture(self, context: object = None) -> nullcontext[object]:
        return nullcontext(context)


def share(tensor_parallel: Group, context_size: int = 1, stages: int = 1) -> None:
    from vllm.distributed import parallel_state

    groups = dict.fromkeys(("_WORLD", "_TP", "_EP", "_ETP"), tensor_parallel)
    groups |= {name: Group() for name in ("_PP_SINGLE_STAGE", "_DP", "_PCP")}
    groups["_PP"] = Group(stages)
    groups["_PP"].rank_in_group = STAGE.get()
    vars(parallel_state).update(groups, _DCP=Group(context_size), _NODE_COUNT=1)


def join(config: Any, *_: object) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    sizes = config.parallel_config
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(
            "fake", rank=0, world_size=sizes.tensor_parallel_size, store=FakeStore()
        )
    share(Group(sizes.tensor_parallel_size), sizes.decode_context_parallel_size, sizes.pipeline_parallel_size)


@contextmanager
def in_stage(number: int) -> Iterator[None]:
    """A worker that starts in this block is in that stage of the pipeline."""
    before = STAGE.set(number)
    try:
        yield
    finally:
        STAGE.reset(before)
