"""TRITON_ATTN, tuned and stock."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from unittest.mock import patch

from dev import interpreter
from dev.counts import table
from dev.counts.figures import Figures, Row, compiled, executed
from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from dev.setup import source
from vllm_gfx import codeobject
from vllm_gfx_card.unified import Batch

NOTE = (
    "This is TRITON_ATTN in fp16, for one KV head of one sequence: a decode with 2,048 keys, and a prefill of 32 "
    "tokens with 256 keys. Stock is vLLM's kernel with its own tiles. The KiB are those of K and V, and a "
    "decode's instructions include the merging of its segments. In a prefill, each workgroup reads the keys."
)
SWITCH = "VLLM_GFX_STOCK_ATTENTION"
STEPS = {"decode": (1, 2048), "prefill": (32, 256)}
# The head size, the query heads for each KV head, and the block size.
MODELS = {
    "Llama-3.2-1B": (64, 4, 16),
    "Qwen3-4B": (128, 4, 16),
    "Qwen3.5-35B-A3B": (256, 8, 1056),
}
CASES = {"gfx906": list(MODELS), "gfx1030": ["Qwen3-4B"]}
CACHES = ("key_cache", "value_cache")


def of_launch(launch: triton_offline.Launch) -> Figures:
    code = codeobject.parse(launch.code_object)
    return compiled(code, launch.name, launch.workgroup_size, launch.metadata.shared)


def measure(batch: Batch, target: str) -> Figures:
    """The spills and waves are the first kernel's, which is the one that does the batch's work."""
    attend, _ = batch.prepare("cpu")
    with triton_offline.capture() as launches:
        attend()
    figures = of_launch(launches[0])
    total, read = interpreter.Counts(), 0
    for launch in launches:
        counts = execute(launch)
        total.opcodes.update(counts.opcodes)
        caches = [n for n, argument in enumerate(launch.arguments) if argument.name.startswith(CACHES)]
        read += sum(counts.buffers[f"argument {n}"].read for n in caches)
    return executed(figures, total, read=read, needed=batch.kv_bytes)


def measure_all(target: str) -> dict[str, list[dict[str, Any]]]:
    triton_offline.install(target)
    triton_offline.compile_only_what_runs()
    found: dict[str, list[dict[str, Any]]] = {}
    for step, lengths in STEPS.items():
        for model in CASES[target]:
            size, group, block_size = MODELS[model]
            for stock in ("1", "0"):
                with patch.dict(os.environ, {SWITCH: stock, "VLLM_GFX_STOCK_TILES": stock}):
                    figures = measure(Batch((lengths,), group, 1, size, block_size), target)
                found.setdefault(f"{step}, {model} (head {size})", []).append(asdict(figures))
    return found


def rows() -> Iterator[Row]:
    for target in CASES:
        for case, (stock, ours) in rocm_platform.run(
            source.patched([target]), target, measure_all, target
        ).items():
            yield Row(case, target, Figures(**stock), Figures(**ours))


def text() -> str:
    return table.section(NOTE, rows())
