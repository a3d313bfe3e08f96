"""ROCM_RDNA_ATTN's decode on gfx1151. vLLM builds a kernel for each shape in a table, and here one is built alone."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dev import interpreter
from dev.fake_gpu.tensors import buffer
from dev.setup import hip, source
from dev.setup.workspace import digest, run, step
from vllm_gfx_card.unified import Batch

TARGET = "gfx1151"
UNIT = """#include "rdna_decode_attn.cu"
namespace rdna {{
constexpr DecodeConfig kOne{entry};
void* kernel = (void*)decode_attn<kOne, false, Decode<kOne, false>::elem_t>;
}}
"""


def compiled(folder: Path, entry: str) -> interpreter.Program:
    def build(out: Path) -> None:
        (out / "unit.hip").write_text(UNIT.format(entry=entry))
        command = [*hip.toolchain().device_command(TARGET), "-O3", "-std=c++20", f"-I{folder}", "-c"]
        run(*command, out / "unit.hip", "-o", out / "unit.co")

    made = step(
        "rdna-attention", digest(entry, hip.compiler_version(), folder / "rdna_decode_attn.cu"), build
    )
    return interpreter.Program((made / "unit.co").read_bytes(), hip.toolchain().objdump)


def decode(batch: Batch, target: str) -> Callable[[], object] | None:
    """None where the backend has no kernel for the batch, and so runs TRITON_ATTN's."""
    folder, ((tokens, keys),) = source.sdist() / "csrc/rocm", batch.lengths
    dtype = "kFp16" if batch.dtype == torch.float16 else "kBf16"
    shape = f"k{batch.head_size}, {batch.query_heads}, {batch.kv_heads}, 0, {tokens}, Dtype::{dtype}"
    shape += f", {batch.block_size}"
    found = re.search(
        rf"{{HeadDim::{shape}, (\d+), (\d+), \d+, (\d+),.*(\d)}}",
        (folder / "rdna_decode_configs.h").read_text(),
    )
    if target != TARGET or batch.cache_type != "auto" or not found:
        return None
    (segments, row_groups, waves, has_dots), program = map(int, found.groups()), compiled(folder, found[0])
    (cache, table), query = batch.cache("cpu"), batch.query()
    groups = segments * (batch.query_heads if has_dots else row_groups * batch.kv_heads)
    sums, statistics = torch.zeros(groups, 64, batch.head_size), torch.zeros(2, groups, 64)
    counters, lengths = torch.zeros(groups * 4).int(), torch.tensor([keys]).int()
    tensors = query, cache.contiguous(), table, sums, *statistics, counters, query.clone(), lengths
    numbers = (
        np.int32(table.size(1)),
        np.float32(batch.head_size**-0.5),
        np.int32(0),
        bytes(20),
        None,
        np.int32(0),
    )
    (name,) = program.metadata
    arguments = [*map(buffer, tensors), *numbers]
    return partial(interpreter.launch, program, name, grid=groups, block=32 * waves, arguments=arguments)
