"""Records the calls of a model's layers in one step, so that each can be made again with other settings."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from vllm import forward_context

from vllm_gfx_hardware import tuning
from vllm_gfx_hardware.tuning import Place
from vllm_gfx_kernels.decoder.adapter import feed_forward
from vllm_gfx_kernels.head import launch as head

FUNCTIONS = ((feed_forward, "forward"), (head, "first_pass"))
"""Parts of a layer that are no modules. Timed with all of their layer, a gain in them would be lost in its noise."""


class Incomparable(Exception):
    """A layer returns something that a wrong result could hide in."""


def copied(tensor: Tensor) -> Tensor:
    """With its strides, which a kernel may go by."""
    if isinstance(tensor, torch.nn.Parameter) or 0 in tensor.stride():
        return tensor
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def tensors(values: object) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def returned(values: object) -> list[Tensor]:
    leaves = [
        each.shared + each.routed if isinstance(each, feed_forward.Unsummed) else each
        for each in tree_leaves(values)
    ]
    if not all(isinstance(each, Tensor | int | float | None) for each in leaves):
        raise Incomparable
    return tensors(leaves)


@contextmanager
def poisoned() -> Iterator[None]:
    """New tensors are full of NaN, so a kernel that writes nothing cannot pass on what an earlier one left."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@dataclass
class Call:
    layers: Sequence[torch.nn.Module]
    """Those whose states it may advance."""
    function: Callable[..., object]
    arguments: tuple[Any, Any]
    context: Any
    places: set[Place] = field(default_factory=set)
    """Those that it read itself, and not in a layer inside it."""

    def prepared(self) -> partial[object]:
        """A layer may write into its arguments, so each preparation has its own."""
        return partial(self.make, *tree_map_only(Tensor, copied, self.arguments))

    def make(self, positional: Any, named: Any) -> object:
        with forward_context.override_forward_context(self.context):
            return self.function(*positional, **named)

    @contextmanager
    def undone(self) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """A recurrent layer advances its state with each call. It yields each state, and a copy from before."""
        caches = (getattr(layer, "kv_cache", ()) for layer in self.layers)
        states = [(each, each.clone()) for cache in caches if isinstance(cache, tuple) for each in cache]
        try:
            yield states
        finally:
            for state, before in states:
                state.copy_(before)

    def results(self) -> list[Tensor]:
        """What it returns, and the arguments and the entries of its states that it has changed."""
        call = self.prepared()
        with self.undone() as states:
            with poisoned():
                found = returned(call())
            pairs = zip(tensors(call.args), tensors(self.arguments), strict=True)
            found += [after for after, before in pairs if not torch.equal(after, before)]
            for state, before in states:  # Other layers' pages may read as NaN, so the bits are compared.
                is_changed = (state.flatten(1).view(torch.uint8) != before.flatten(1).view(torch.uint8)).any(
                    1
                )
                found.append(state[is_changed].flatten(1))
        return found


def agree(found: Sequence[Tensor], expected: Sequence[Tensor], limit: float) -> bool:
    """Each difference is held to a share of the largest value in its row."""

    def is_close(one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape or not one.is_floating_point() or not one.numel():
            return torch.equal(one, other)
        sizes = other.float().nan_to_num(0, 0, 0).abs()
        allowed = limit * sizes.amax(-1, keepdim=True).clamp(min=float(sizes.mean()))
        return bool((((one.float() - other.float()).abs() <= allowed) | (one == other) | other.isnan()).all())

    return len(found) == len(expected) and all(map(is_close, found, expected))


@dataclass
class Recording:
    whole: list[Call] = field(default_factory=list)
    """The outermost calls, which make up the step."""
    by_place: dict[Place, Call] = field(default_factory=dict)
    counts: Counter[Place] = field(default_factory=Counter)


@contextmanager
def recording(models: Sequence[torch.nn.Module]) -> Iterator[Recording]:
    found, choices = Recording(), tuning.on_trial
    inside: list[Call] = []

    def claim() -> None:
        if inside:
            inside[-1].places.update(tuning.offered)
        tuning.use(choices)

    def watched(
        layer: Any, function: Callable[..., object], /, *positional: object, **named: object
    ) -> object:
        claim()
        if product := getattr(layer, "first_choice", None):  # A head has its two passes only during a step.
            function = mock.patch.object(layer, "first_choice", product)(function)
        layers = list(layer.modules()) if isinstance(layer, torch.nn.Module) else []
        context = (
            forward_context.get_forward_context() if forward_context.is_forward_context_available() else None
        )
        inside.append(
            call := Call(layers, function, tree_map_only(Tensor, copied, (positional, named)), context)
        )
        result = function(*positional, **named)
        claim()
        inside.pop()
        found.counts.update(call.places)
        found.by_place = dict.fromkeys(call.places, call) | found.by_place
        found.whole += [call] * (not inside)
        return result

    with ExitStack() as stack:
        every = {(layer, "forward") for model in models for layer in model.modules()}
        for owner, name in (*every, *FUNCTIONS):
            stack.enter_context(mock.patch.object(owner, name, partial(watched, owner, getattr(owner, name))))
        yield found
