"""Estimates what an engine on the fake GPU launches."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from dev import interpreter
from dev.counts.step import SAMPLES, Launch, roofline
from dev.counts.step.roofline import tensors_in
from dev.counts.step.sides import Sides
from dev.fake_gpu import hip_host, in_torch, triton_launch, triton_offline
from dev.interpreter.timing import cards
from vllm_gfx.trial.fake_gpu.gpu import sample
from vllm_gfx.trial.fake_gpu.hollow import Hollow, is_large
from vllm_gfx.trial.fake_gpu.operators import OURS, VLLMS
from vllm_gfx_card.quantized_models import vllm

NO_LAUNCH = (
    *("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "lift_fresh", "resize_", "set_"),
    *("get_cuda_view_from_cpu_tensor", "weak_ref_tensor"),
)
ROUTERS = ("topk_softmax", "topk_sigmoid")
INDICES = (torch.int32, torch.int64)
MOST_COMPUTED = 3e6  # Vector instructions.
SPREAD = 3  # The standard deviation of logits.
OUR_ROUTER = "gfx_route"


def is_in_model() -> bool:
    return bool(vllm("forward_context").is_forward_context_available())


def shape_of(value: object) -> Hashable:
    return (value.shape, value.stride(), value.dtype) if isinstance(value, torch.Tensor) else repr(value)


def short(mangled: str) -> str:
    """A HIP kernel's name in its source."""
    names = (
        mangled[found.end() :][: int(found[0])] for found in re.finditer(r"\d\d(?=gfx_|wvSplitK)", mangled)
    )
    return next(names, mangled) if mangled.startswith("_Z") else mangled


@contextmanager
def plainly() -> Iterator[None]:
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


class Tally(Hollow):
    """No weight has a value. A kernel computes only if it gives indices, since those steer later ones.

    Scores, which are the results as wide as one of `widths`, are made random, so that tokens choose different experts.
    """

    def __init__(self, target: str, widths: Collection[int]) -> None:
        super().__init__()
        self.target, self.widths, self.random = target, widths, torch.Generator().manual_seed(0)
        self.found: list[Launch] | None = None
        self.place, self.times = "", 1
        self.known: dict[Hashable, list[interpreter.Estimate]] = {}
        self.sides = Sides()

    @contextmanager
    def step(self) -> Iterator[list[Launch]]:
        self.found, self.known = [], {}
        yield self.found
        self.found = None

    @property
    def needs_triton(self) -> bool:
        """Until the step that is counted, the model's own kernels need not even be compiled."""
        return self.sides.has_started and (self.found is not None or not is_in_model())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, named = func.overloadpacket.__name__, dict(kwargs or {})
        out = super().__torch_dispatch__(func, types, args, kwargs)
        is_ours = func.namespace == OURS and name in hip_host.operators()
        is_launch = is_ours or (func.namespace in ("aten", *VLLMS) and self.launches(func, name))
        if func.namespace == "aten" and (is_launch or name.startswith(("empty", "lift_fresh"))):
            made = [] if func._schema.is_mutable else tensors_in(out)
            is_launch &= not self.sides.stays_on_host(tensors_in(args, named), made, name == "lift_fresh")
        if self.found is None or not is_launch:
            return out
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | named
        changed = [
            each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        outputs = tensors_in([given.get(each) for each in changed]) or tensors_in(out)
        with plainly():
            if is_ours:
                self.ours(name, args, out, outputs)
            else:
                self.route(name, args)
                self.not_run(func, name, {key: given[key] for key in given if key not in changed}, outputs)
            if is_ours or func.namespace in VLLMS or name in roofline.PRODUCTS or any(map(is_large, outputs)):
                self.scatter_scores(outputs)
        return out

    @staticmethod
    def launches(func: Any, name: str) -> bool:
        is_made_of_others = func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        return not (is_made_of_others or is_view or name.startswith(NO_LAUNCH))

    def scatter_scores(self, outputs: Sequence[torch.Tensor]) -> None:
        for each in outputs:
            if each.dim() == 2 and each.size(1) in self.widths and each.is_floating_point():
                each.copy_(SPREAD * torch.randn(each.shape, generator=self.random))

    def choose(self, choices: torch.Tensor) -> None:
        scores = torch.rand(len(choices), min(self.widths), generator=self.random)
        choices.copy_(scores.topk(choices.size(1)).indices)

    def route(self, name: str, args: Sequence[Any]) -> None:
        """These of vLLM's give indices."""
        if name in ROUTERS:
            self.choose(args[1])
        elif name == "moe_align_block_size":
            in_torch.moe_align_block_size(*args[:6], None)

    def note(self, kernel: str, running_us: float, *facts: Any) -> None:
        assert self.found is not None
        gap, place = cards.of(self.target).gap_us, self.place or ("model" if is_in_model() else "runner")
        self.found.append(Launch(kernel, place, self.times, gap + running_us, gap, *facts))

    def not_run(
        self, func: Any, name: str, inputs: Mapping[str, object], outputs: list[torch.Tensor]
    ) -> None:
        if not any(each.numel() and not each.is_meta for each in outputs or tensors_in(inputs)):
            return
        maker = "vLLM" if func.namespace in VLLMS else "rocBLAS" if name in roofline.PRODUCTS else "torch"
        found = roofline.bounds(self.target, name, inputs, outputs)
        shapes = " ".join(str(list(each.shape)) for each in (tensors_in(inputs) or outputs)[:3])
        bound = max(found.parts, key=found.parts.__getitem__)
        self.note(f"{maker}'s {name}", found.running_us, bound, found.read, None, shapes)

    def estimated(self, key: Hashable, run: Callable[[], object]) -> float:
        """Launches of the same shape in one step are taken to cost the same. It returns their instructions."""
        if key not in self.known:
            with interpreter.estimating(cache=SAMPLES) as self.known[key]:
                run()
        for each in self.known[key]:
            self.note(
                short(each.name), each.running_us, each.bound, each.read, each.vector_instructions, str(each)
            )
        return sum(each.vector_instructions for each in self.known[key])

    def ours(self, operator: str, args: Sequence[Any], out: object, outputs: list[torch.Tensor]) -> None:
        run = partial(hip_host.call, operator, *args, target=self.target)
        instructions = self.estimated((operator, *map(shape_of, tree_leaves(args))), run)
        if instructions <= MOST_COMPUTED and any(each.dtype in INDICES for each in outputs):
            for own, computed in zip(tensors_in(out), tensors_in(run().result), strict=True):
                own.copy_(computed)

    def triton(self, launch: triton_offline.Launch) -> None:
        if not self.sides.has_started or not min(launch.grid):
            return
        with plainly():
            values = [each.value for each in launch.arguments]
            run = partial(triton_launch.execute, launch, reachable=self.sides.reachable())
            widths = [each.shape[-1:] for each in tensors_in(values) if each.is_floating_point()]
            computes = not is_in_model() and (max(self.widths),) not in widths  # It keeps the batch's state.
            if self.found is not None:
                key = launch.code_object, launch.grid, *map(shape_of, values)
                is_first, is_small = key not in self.known, self.estimated(key, run) <= MOST_COMPUTED
                (found,) = self.known[key]
                # Attention's idle workgroups mark their parts, and its merging passes over those.
                steers = any(values[index].dtype in INDICES for index in found.outputs) or (
                    is_first and found.idle
                )
                computes = computes or (is_small and bool(steers or not is_in_model()))
            if launch.name == OUR_ROUTER:
                self.choose(next(each.value for each in launch.arguments if each.name == "choices"))
            elif computes:
                run()
            elif not is_in_model():
                sample({each.name: each.value for each in launch.arguments})
