"""vLLM's process groups, as the first rank sees them. The other ranks are taken to hold what it holds."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed
from torch import Tensor


@dataclass
class Group:
    world_size: int = 1
    rank = rank_in_group = local_rank = first_rank = 0
    is_first_rank = True
    device_communicator = None
    device = torch.device("cuda")

    def __post_init__(self) -> None:
        self.ranks = list(range(self.world_size))
        self.is_last_rank = self.world_size == 1
        self.cpu_group = self.device_group = torch.distributed.new_group(self.ranks)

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


def share(tensor_parallel: Group, context_size: int = 1) -> None:
    from vllm.distributed import parallel_state

    groups = dict.fromkeys(("_WORLD", "_TP", "_EP", "_ETP"), tensor_parallel)
    groups |= {name: Group() for name in ("_PP", "_PP_SINGLE_STAGE", "_DP", "_PCP")}
    vars(parallel_state).update(groups, _DCP=Group(context_size), _NODE_COUNT=1)


def join(config: Any, *_: object) -> None:
    from torch.testing._internal.distributed.fake_pg import FakeStore

    sizes = config.parallel_config
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(
            "fake", rank=0, world_size=sizes.tensor_parallel_size, store=FakeStore()
        )
    share(Group(sizes.tensor_parallel_size), sizes.decode_context_parallel_size)
