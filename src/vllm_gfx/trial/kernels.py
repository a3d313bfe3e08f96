"""Which kernels multiply by a loaded model's weights, and whether they are ours, vLLM's or an emulation."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from vllm.model_inspection import collect_layer_backends

from vllm_gfx.models.cells import Support
from vllm_gfx.trial.fake_gpu.operators import OURS
from vllm_gfx.trial.verdict import is_emulated

LAYERS = {"linear": "linear layers", "moe": "experts"}
PACKED = "quantized_few"
IN_16_BITS = {"linear": "wvSplitK_dot", "moe": PACKED}
"""The operators of a decode that show that unquantised layers run on our kernels."""
LEAST_EMULATED = 0.05
"""The share of the weights that makes a model slow."""


def size(module: Any) -> int:
    storages = (each.untyped_storage() for each in module.parameters())
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def name_of(module: Any, entry: Any, ours: Collection[str]) -> str:
    """vLLM names only its own kernels, and otherwise the method that holds one."""
    method = getattr(module, "scheme", None) or module.quant_method
    if "Unquantized" in type(method).__name__ and IN_16_BITS[entry.kind] in ours:
        return IN_16_BITS[entry.kind]
    backend = "vLLM's 16-bit GEMM" if entry.backend == "unquantized" else entry.backend
    held = [*vars(method).values()]
    for _ in range(2):  # AutoRound's method wraps a scheme, which wraps GPTQ's method.
        held += [inner for each in held for inner in getattr(each, "__dict__", {}).values()]
    name = next((each for one in held if (each := type(one).__name__).endswith("LinearKernel")), backend)
    return f"{name} (emulated)" if getattr(method, "emulate", False) else name


def products(model: Any, ours: Collection[str] = ()) -> Iterator[tuple[str, str, int]]:
    """The kind, the kernel and the bytes of each layer with weights. An embedding is looked up, and not multiplied.

    `lm_head` and the towers count as no bytes. Most formats leave them in 16 bits, and they can outweigh a small
    model's layers.
    """
    modules = dict(model.named_modules())
    towers = tuple(f"{name}." for name in getattr(model, "_tower_model_names", ()))
    for entry in collect_layer_backends(model):
        for name in entry.modules if entry.kind in LAYERS else ():
            if not (kind := type(module := modules[name]).__name__).endswith("Embedding"):
                is_apart = kind.endswith("LMHead") or name.startswith(towers)
                yield entry.kind, name_of(module, entry, ours), 0 if is_apart else size(module)


def experts_bytes(model: Any) -> int:
    return sum(weights for kind, _, weights in products(model) if kind == "moe")


def judge(model: Any, operators: Collection[str]) -> tuple[Support, dict[str, str]]:
    """`operators` are those that its steps called."""
    ours = {name for name in IN_16_BITS.values() if f"{OURS}::{name}" in operators}
    sizes: Counter[tuple[str, str]] = Counter()
    for kind, kernel, weights in products(model, ours):
        sizes[kind, kernel] += weights
    layers = defaultdict(list)
    for (kind, kernel), _ in sizes.most_common():
        layers[kernel].append(LAYERS[kind])
    kernels = {kernel: " and ".join(kinds) for kernel, kinds in layers.items()}
    if sum(sizes[key] for key in sizes if is_emulated(key[1])) > LEAST_EMULATED * sizes.total():
        return "slow", kernels
    largest = next(iter(kernels), "")
    return "tuned" if (PACKED if largest.startswith("Gfx") else largest) in ours else "stock", kernels
