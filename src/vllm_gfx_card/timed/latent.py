"""TRITON_MLA's decode, with the heads of GLM-4.7-Flash."""

from functools import partial

from vllm_gfx_card.latent import Decode
from vllm_gfx_hardware import choice

TUNED = choice.ATTENTION
CASES = {
    f"decode, {streams} x {keys}": partial(Decode((keys,) * streams).prepare, "cuda")
    for streams, keys in ((1, 4096), (1, 32768), (16, 1024))
}
