"""Time the way of a GGUF file's weights from the page cache into our kernel's layout, in seconds for each GB.

    scripts/env python benchmarks/repacking.py [MEGABYTES]

It uses a GPU where torch has one. `copy` is the same way with no repacking, which any loader pays.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import gguf
import torch

from vllm_gfx import markdown
from vllm_gfx_kernels.gguf import blocks, stored
from vllm_gfx_kernels.gguf.stored import Stored

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
COLUMNS, REPEATS = 4096, 2


def seconds(step: Callable[[torch.Tensor], list[torch.Tensor]], tensor: Stored) -> float:
    """The best of a few, since the first also loads torch's kernels."""

    def once() -> float:
        began = time.perf_counter()
        for pieces in zip(*map(step, stored.slices([tensor], DEVICE)), strict=True):
            torch.cat(pieces).flatten()[-1].item()
        return time.perf_counter() - began

    return min(once() for _ in range(REPEATS))


def repacked(kind: gguf.GGMLQuantizationType, piece: torch.Tensor) -> list[torch.Tensor]:
    return [each for each in blocks.repacked(kind, piece).tensors if each is not None]


def main(size: int) -> None:
    rows = []
    with tempfile.NamedTemporaryFile() as file:
        file.write(torch.randint(256, [size], dtype=torch.uint8).numpy().data)
        file.flush()
        data = torch.from_file(file.name, size=size, dtype=torch.uint8)
        for kind in blocks.OURS:
            weights, each = gguf.GGML_QUANT_SIZES[kind]
            tensor = Stored.at(data, 0, kind, (size // (COLUMNS // weights * each) // 64 * 64, COLUMNS))
            times = (seconds(step, tensor) for step in (lambda piece: [piece], partial(repacked, kind)))
            rows.append([kind.name, *(f"{each * 1e9 / tensor.data.nbytes:.2f}" for each in times)])
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} CPU threads")
    print(markdown.table(["type", "copy", "copy and repack"], rows))


if __name__ == "__main__":
    main(int(sys.argv[1] if sys.argv[1:] else 1000 if DEVICE.type == "cuda" else 50) * 10**6)
