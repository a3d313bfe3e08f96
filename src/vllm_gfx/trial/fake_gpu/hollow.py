"""Tensors of any size that take no memory and no time.

A small tensor, such as a batch's lengths, is real. A large one has its shape and strides over pages that nothing
writes to, so it reads as zeros. An operator with a large operand only checks the shapes and makes its result.
"""

import math
import mmap
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from vllm_gfx.trial.fake_gpu import operators

LARGE = 2**17
"""Elements. An image's patches have fewer positions, and a layer's weights more values."""
NO_RESERVE = 0x4000
aten = torch.ops.aten
READ_VALUES = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.equal,
    aten.all,
    aten.any,
    aten.set_,
    aten.resize_,
}


def is_large(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() > LARGE and not value.is_meta
    if isinstance(value, list | tuple) and all(type(each) is int for each in value):
        return bool(math.prod(value) > LARGE)
    return False


def on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


class Hollow(TorchDispatchMode):
    """It also counts the bytes that the large tensors would take, and notes the operators that are not torch's own.

    The compiled operators of the namespaces in `skipped` only make their results.
    """

    def __init__(self, skipped: Collection[str] = operators.VLLMS) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.skipped = skipped
        self.bytes = self.peak = 0
        self.sizes: dict[int, int] = {}
        """Of the large tensors on the GPU, by their address."""
        self.on_host: dict[int, int] = {}
        self.operators: set[str] = set()

    def release(self, address: int) -> None:
        self.bytes -= self.sizes.pop(address, 0)
        self.on_host.pop(address, None)

    def forget(self) -> None:
        """What exists now is on another GPU."""
        self.sizes, self.on_host, self.bytes, self.peak = {}, {}, 0, 0

    def keep_on_host(self, tensor: torch.Tensor) -> None:
        if (address := tensor.untyped_storage().data_ptr()) in self.sizes:
            self.on_host[address] = self.sizes.pop(address)
            self.bytes -= self.on_host[address]

    @property
    def host_bytes(self) -> int:
        return sum(self.on_host.values())

    def allocate(self, like: torch.Tensor) -> torch.Tensor:
        size = like.untyped_storage().nbytes()
        if like.numel() <= LARGE:
            return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="cpu").zero_()
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
        storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
        self.sizes[storage.data_ptr()] = size
        self.bytes += size
        self.peak = max(self.peak, self.bytes)
        weakref.finalize(pages, self.release, storage.data_ptr())
        return torch.empty(0, dtype=like.dtype, device="cpu").set_(storage, 0, like.shape, like.stride())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        named = dict(kwargs or {})
        if func.namespace != "aten":
            return self.other_operator(func, args, named)
        if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:
                return func.decompose(*args, **named)
        is_real = func.is_view or torch.Tag.inplace_view in func.tags or func.overloadpacket in READ_VALUES
        is_real = is_real or str(named.get("device")) == "meta"
        if is_real or not any(map(is_large, (*args, *tree_leaves((args, named))))):
            out = func(*args, **named)
            is_unwritten = "empty" in func.__name__ and not out.is_meta
            return out.zero_() if is_unwritten else out
        return self.skip(func, args, named)

    def skip(self, func: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
        if func.overloadpacket is aten.index and any(
            each is not None and each.dtype == torch.bool for each in args[1]
        ):
            places = [part for each in args[1] for part in self.places(each)]
            args = (args[0], places)
        shapes, options = tree_map_only(torch.Tensor, on_meta, (args, named))
        if any(each.name == "device" for each in func._schema.arguments):
            options["device"] = "meta"
        out = func(*shapes, **options)
        given = dict(zip(map(id, tree_leaves((shapes, options))), tree_leaves((args, named)), strict=False))
        return tree_map_only(
            torch.Tensor, lambda each: given[id(each)] if id(each) in given else self.allocate(each), out
        )

    @staticmethod
    def places(index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        return index.nonzero(as_tuple=True) if index is not None and index.dtype == torch.bool else [index]

    def other_operator(self, func: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
        """One that is written in Python makes tensors of its own, so this mode has to stay on inside it."""
        self.operators.add(func.name())
        if func.name() == operators.VIEW_OF_HOST:
            self.keep_on_host(args[0])
        if func.namespace in self.skipped and not operators.is_in_python(func):
            with self:
                return operators.result(func, *args, **named)
        has = torch._C._dispatch_has_kernel_for_dispatch_key
        for key in ("CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd"):
            if func.namespace not in ("c10d", "profiler") and has(func.name(), key):
                with self:
                    return func._op_dk(getattr(torch.DispatchKey, key), *args, **named)
        return func(*args, **named)
