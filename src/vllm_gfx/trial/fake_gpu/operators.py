"""What the compiled operators return when they are skipped: empty tensors of the right shapes and types."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

VLLMS = ("_C", "_C_cache_ops", "_moe_C", "_rocm_C")
OURS, GGUF = "vllm_gfx", "vllm_gfx_gguf"
VIEW_OF_HOST = "_C::get_cuda_view_from_cpu_tensor"


class NoKernel(Exception):
    """This build declares the operator, and cannot run it."""


def product(weight: Tensor, x: Tensor, *_: object) -> Tensor:
    return x.new_empty(len(x), len(weight))


VLLMS_RESULTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("get_cuda_view_from_cpu_tensor", "weak_ref_tensor"), Tensor.detach),
    **dict.fromkeys(("LLMM1", "wvSplitK", "wvSplitK_int4_g", "wvSplitK_int8"), product),
    **dict.fromkeys(("wvSplitKrc", "swmmacGEMM"), lambda x, weight, *_: product(weight, x)),
    "fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert": lambda q, *rest: q.new_empty(
        len(q), rest[5], q.size(2)
    ),
}
"""For those to which vLLM gives no rule of its own."""


OUR_RESULTS: dict[str, Callable[[Any], Any]] = {
    "wvSplitK_dot": lambda call: product(call.weight, call.x),
}
"""For those that return anything. Each takes the arguments by their names."""


def has_kernel(name: str) -> bool:
    keys = ("CUDA", "CPU")  # Some take only the host's tensors.
    return any(torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, key) for key in keys)


def require_vllms() -> None:
    """Without them, every model would seem to lack a kernel."""
    if not hasattr(torch.ops._C, "rms_norm"):
        raise LookupError("vLLM's compiled extensions did not load")


def is_in_python(operator: Any) -> bool:
    """Whether it is one of ours that only chooses among the others."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(operator.namespace == OURS and has(operator.name(), "CompositeExplicitAutograd"))


def result(operator: Any, *arguments: Any, **named: Any) -> Any:
    name = operator.overloadpacket.__name__
    if operator.namespace == OURS and not operator._schema.returns:
        return None
    if operator.namespace == OURS:
        given = zip((each.name for each in operator._schema.arguments), arguments, strict=False)
        return OUR_RESULTS[name](SimpleNamespace(**dict(given), **named))
    if not has_kernel(operator.name()):
        raise NoKernel(f"{operator.name()} has no kernel in a build for ROCm")
    if name in VLLMS_RESULTS:
        return VLLMS_RESULTS[name](*arguments, **named)
    if not operator._schema.returns:
        return None
    rule = torch._library.simple_registry.singleton.find(operator.name()).fake_impl.kernel
    if rule is None:
        raise LookupError(f"the fake GPU does not know what {name} returns")
    return rule(*arguments, **named)
