"""On the fake GPU every tensor is the CPU's. This follows which would be the host's, whose operators launch nothing."""

import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from dev.fake_gpu.interpreted import Memory

MOVES = ("to", "cuda", "cpu")
FACTORIES = ("zeros", "ones", "empty", "full", "arange", "tensor", "as_tensor")


class Sides(Memory):
    """A device that is asked of a tensor is the CPU here, so only the word "cpu" is taken to mean the host."""

    def __init__(self) -> None:
        super().__init__(Counter())
        self.hosts: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.has_started = False
        """While a model is built, the default device is the GPU."""
        self.is_making: bool | None = None
        """Whether the call that is running names the host. None if it names no device."""

    def is_host(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self.hosts

    def stays_on_host(
        self, inputs: Sequence[torch.Tensor], made: Iterable[torch.Tensor], is_fresh: bool
    ) -> bool:
        """Of an operator, whose new tensors it notes. A fresh one comes from NumPy or from a list."""
        stays = all(map(self.is_host, inputs)) and bool(inputs or self.is_making)
        if self.is_making or (self.is_making is None and (stays or is_fresh)):
            self.hosts.update(each.untyped_storage() for each in made)
        return stays and self.is_making is not False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, named, outer = getattr(func, "__name__", ""), dict(kwargs or {}), self.is_making
        given = [
            named.get("device"),
            *(args[1:] if name == "to" else ()),
            name if name in MOVES[1:] else None,
        ]
        device = next((each for each in given if isinstance(each, str | torch.device)), None)
        if device is not None:
            self.is_making = device == "cpu"
        elif name in FACTORIES and hasattr(torch, name) and func is getattr(torch, name):
            self.is_making = self.has_started
        try:
            out = super().__torch_function__(func, types, args, kwargs)
            has_moved = name in MOVES and device is not None and self.is_host(out) != self.is_making
            return out.clone() if has_moved and self.has_started else out
        finally:
            self.is_making = outer
