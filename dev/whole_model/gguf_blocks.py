"""Random weights in each of GGUF's types."""

import math
from functools import cache
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

SPREAD = 0.06
"""Of synthetic weights."""


@cache
def likely_blocks(kind: Kind) -> NDArray[np.uint8]:
    """Random bytes that happen to decode to values such as weights have."""
    size, width = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(2**22 // size, width), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind) / SPREAD
        return blocks.compress((abs(np.log(values.std(1))) < 0.5) & (abs(values.mean(1)) < 0.3), axis=0)


def random_blocks(kind: Kind, *shape: int) -> NDArray[Any]:
    """Any weights of that shape. The library decodes every type, but rounds to only a few."""
    size, blocks = gguf.GGML_QUANT_SIZES[kind][0], likely_blocks(kind)
    chosen = torch.randint(len(blocks), [math.prod(shape) // size]).numpy()
    return np.take(blocks, chosen, axis=0).reshape(*shape[:-1], -1)
