"""vLLM's own kernels for 4-bit layers on RDNA 3 and 4 beside ours, each through vLLM's dispatch."""

import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch

from dev.counts.step import engine
from dev.counts.step.tally import Tally, plainly
from dev.fake_gpu import rocm_platform, vllm_hip
from dev.interpreter.timing import cards, occupancy
from dev.setup import source
from vllm_gfx import markdown
from vllm_gfx_card.quantized_models import start_as_one_worker, vllm
from vllm_gfx_card.quantized_weights import Format
from vllm_gfx_hardware import choice

TARGETS, TOKENS = ("gfx1100", "gfx1151", "gfx1201"), (1, 4, 16, 2048)
FORMAT = Format("compressed-tensors", 128)  # It has no zero points, so vLLM's newest kernels all take it.
DENSE = {"the 27B's o_proj": (5120, 6144)}
EXPERTS, TOP_K, HIDDEN, WIDTH = 256, 8, 2048, 512
LAYERS = (*DENSE, "the 35B's experts")
PRODUCTS = {
    name: family
    for family in vllm_hip.FAMILIES
    for name in family.operators
    if "int4" in name or "gemm_rdna3" in name
}


class WithVllms(Tally):
    """It runs vLLM's 4-bit products as machine code too."""

    def __init__(self, target: str) -> None:
        super().__init__(target, {EXPERTS})
        self.hip = vllm_hip.Gpu(
            source.patched([target]), target, occupancy.processors(target), lambda _: None
        )

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if (name := func.overloadpacket.__name__) not in PRODUCTS:
            return super().__torch_dispatch__(func, types, args, kwargs)
        results, run = [], partial(self.hip.call, PRODUCTS[name], name, *args, **kwargs or {})
        with plainly():
            self.estimated(run, lambda: results.append(run()))
        return results[0]


def built(name: str) -> tuple[Callable[[torch.Tensor], object], int]:
    """A layer with no values, and its inputs."""
    settings = vllm("model_executor.layers.quantization").get_quantization_config(FORMAT.method)
    common = {"quant_config": settings.from_config(FORMAT.config()), "params_dtype": torch.float16}
    if name in DENSE:
        rows, columns = DENSE[name]
        kind = vllm("model_executor.layers.linear").ColumnParallelLinear
        layer = kind(columns, rows, False, prefix="layer", **common)
        layer.quant_method.process_weights_after_loading(layer)
        return layer, columns
    make = vllm("model_executor.layers.fused_moe").FusedMoEFactory
    runner = make(EXPERTS, TOP_K, HIDDEN, WIDTH, prefix="layers.0.experts", **common)
    runner.routed_experts.quant_method.process_weights_after_loading(runner.routed_experts)
    return lambda x: runner(hidden_states=x, router_logits=x.new_empty(len(x), EXPERTS)), HIDDEN


def microseconds(target: str, name: str, variable: str | None) -> list[float]:
    """For each count of tokens."""
    os.environ.update({variable: "1"} if variable else {})
    gpu, config, found = engine.fake_gpu(target), vllm("config").VllmConfig(), []
    gpu.tensors = tally = WithVllms(target)
    gpu.memory = tally.sides
    vars(gpu).update(launched=tally.triton)
    with gpu.running(), vllm("config").set_current_vllm_config(config), torch.inference_mode():
        start_as_one_worker("cpu")
        layer, columns = built(name)
        tally.sides.has_started = True
        for tokens in TOKENS:
            x = torch.empty(tokens, columns, dtype=torch.float16, device="cuda")
            context = vllm("forward_context").set_forward_context(None, config, num_tokens=tokens)
            with context, tally.step() as launches:
                layer(x)
            found.append(sum(each.us for each in launches))
    return found


def compared(target: str, name: str) -> list[list[float]]:
    """vLLM's and ours. A process can fake only one target."""
    engine.fake_gpu(target)
    variables = choice.INTEGERS.switch, None
    return [rocm_platform.forked(microseconds, target, name, each) for each in variables]


def text() -> str:
    rows = []
    for target in TARGETS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            for name, found in zip(LAYERS, process.map(partial(compared, target), LAYERS), strict=True):
                cells = (" / ".join(f"{us:,.0f}" for us in each) for each in zip(*found, strict=True))
                rows.append([cards.of(target).name, name, *cells])
    return markdown.joined(
        "These are the estimated microseconds of a layer with vLLM's kernels, and then with ours. "
        "The weights have 4 bits in symmetric groups of 128, and the activations are in float16.",
        markdown.table(["card", "layer", "1 token", *(f"{each:,} tokens" for each in TOKENS[1:])], rows),
    )
