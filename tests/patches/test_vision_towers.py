"""The attention that vision towers get, with our flash-attn and with one that does not import."""

import sys

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import flash_attn, source
from vllm_gfx_hardware import targets

GPUS = [name for name, target in targets.table().items() if target.is_gpu]
OLDEST = ("gfx906", "gfx908", "gfx1030")


def backends(package):
    sys.path.insert(0, str(package))
    import torch
    from vllm.platforms import current_platform

    return [current_platform.get_vit_attn_backend(64, dtype).name for dtype in (torch.float16, torch.float32)]


def chosen(target, package):
    return rocm_platform.run(source.patched(GPUS), target, backends, package)


@pytest.mark.parametrize(
    "target", [name if name in OLDEST else pytest.param(name, marks=pytest.mark.slow) for name in GPUS]
)
def test_towers_use_flash_attention_exactly_where_it_imports(target):
    assert chosen(target, flash_attn.patched()) == ["FLASH_ATTN", "TORCH_SDPA"]
    assert chosen(target, flash_attn.patched(["1-triton-by-default"])) == ["TORCH_SDPA", "TORCH_SDPA"]
