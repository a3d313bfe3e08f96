"""Counts what an engine on the fake GPU launches."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from dev.counts.step import sample
from dev.counts.step.sample import Cost
from dev.fake_gpu import hip_host, in_torch, triton_launch, triton_offline
from dev.fake_gpu.interpreted import Memory
from dev.fake_gpu.tensors import buffer
from vllm_gfx.trial.fake_gpu.hollow import Hollow
from vllm_gfx.trial.fake_gpu.operators import VLLMS
from vllm_gfx_card.quantized_models import vllm

ROCBLAS = ("mm", "addmm", "bmm", "baddbmm")
GATHERS = ("embedding", "index", "index_select", "gather")
NO_LAUNCH = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "lift_fresh", "resize_", "set_")
ROUTERS = ("topk_softmax", "topk_sigmoid")
SHARED = ("shared_weights", "shared_scales", "gate_weights")
# The arguments of our operators that are the weights of linear layers.
LINEAR_WEIGHTS = {
    "wvSplitK_dot": ("weight",),
    "quantized_gemm": ("weights", "scales", "zeros"),
    "quantized_moe_up": SHARED,
    "quantized_moe_down": SHARED,
}
TORCH = "torch's own kernels"


def tensors_in(*values: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def is_in_model() -> bool:
    return bool(vllm("forward_context").is_forward_context_available())


def shape_of(value: object) -> Hashable:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value


@contextmanager
def plainly() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class Tally(Hollow):
    """Launches of the same shape in one step are taken to cost the same."""

    def __init__(self, target: str) -> None:
        super().__init__()
        self.target = target
        self.costs: defaultdict[str, Cost] | None = None
        self.known: dict[Hashable, Cost] = {}
        self.host: Memory | None = None
        """It is set once the engine has started."""

    @contextmanager
    def step(self) -> Iterator[Mapping[str, Cost]]:
        self.costs, self.known = defaultdict(Cost), {}
        yield self.costs
        self.costs = None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = func.overloadpacket.__name__
        if self.costs is not None and func.namespace == "vllm_gfx" and name in hip_host.operators():
            named = dict(zip((each.name for each in func._schema.arguments), args, strict=True))
            weights = tensors_in([named.get(each) for each in LINEAR_WEIGHTS.get(name, ())])
            kernel = self.ours(name, args)
            self.costs[kernel] += Cost(linear_weights=sum(each.nbytes for each in weights))
        out = super().__torch_dispatch__(func, types, args, kwargs)
        if self.costs is None or not is_in_model():
            return out
        if func.namespace in VLLMS:
            self.route(name, args)
            written = [each.alias_info and each.alias_info.is_write for each in func._schema.arguments]
            self.uncounted(
                f"vLLM's {name}", [each for each, skip in zip(args, written, strict=False) if not skip]
            )
        elif func.namespace == "aten" and self.launches(func, name):
            self.uncounted("rocBLAS" if name in ROCBLAS else TORCH, out if name in GATHERS else args)
        return out

    @staticmethod
    def launches(func: Any, name: str) -> bool:
        is_made_of_others = func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        return not (is_made_of_others or is_view or name.startswith(NO_LAUNCH))

    def uncounted(self, kernel: str, inputs: object) -> None:
        assert self.costs is not None
        self.costs[kernel] += Cost(1, sum(each.nbytes for each in tensors_in(inputs)))

    @staticmethod
    def route(name: str, args: Sequence[Any]) -> None:
        """These two steer later kernels, so they have to compute something."""
        with plainly():
            if name in ROUTERS:
                choices, logits = args[1], args[3]
                scores = torch.rand(logits.shape, generator=torch.Generator().manual_seed(0))
                choices.copy_(scores.topk(choices.size(1)).indices)
            elif name == "moe_align_block_size":
                in_torch.moe_align_block_size(*args[:6], None)

    def add(self, kernel: str, key: Hashable, *launch: Any) -> None:
        assert self.costs is not None
        if key not in self.known:
            self.known[key] = sample.cost(*launch)
        self.costs[kernel] += self.known[key]

    def ours(self, operator: str, args: Sequence[Any]) -> str:
        """Counts its launch, and returns the kernel's name."""
        with Hollow():
            result, launch = hip_host.plan(operator, *args, target=self.target)
        program = hip_host.program(hip_host.operators()[operator], self.target)
        with plainly():
            buffers = {hip_host.pointer(each): buffer(each) for each in tensors_in(args, result)}
        arguments = [buffers.get(value, value) for value in launch.arguments]
        key = operator, *map(shape_of, args)
        self.add(
            launch.function,
            key,
            program,
            launch.name,
            launch.grid,
            launch.block,
            arguments,
            launch.dynamic_lds,
        )
        return launch.function

    def triton(self, launch: triton_offline.Launch) -> None:
        """Outside the model a kernel prepares the batch, or samples, so it really runs."""
        if self.host is None or not min(launch.grid):
            return
        with plainly():
            if not is_in_model():
                counts = triton_launch.execute(launch, reachable=self.host.reachable())
                if self.costs is not None:
                    self.costs["preparing the batch, and sampling"] += Cost(
                        1, counts.memory.read, counts.vector_instructions
                    )
            elif self.costs is not None:
                key = launch.code_object, launch.grid, *(shape_of(each.value) for each in launch.arguments)
                arguments = [triton_launch.convert(each) for each in launch.arguments]
                program, block = triton_launch.program(launch.code_object), [launch.workgroup_size]
                self.add(
                    launch.name,
                    key,
                    program,
                    launch.name,
                    launch.grid,
                    block,
                    arguments,
                    launch.metadata.shared,
                )
