import pytest

from dev.fake_gpu import hip_host
from vllm_gfx_hardware import choice, targets


@pytest.fixture
def chip(target):
    if not choice.needs_extension(targets.table()[target]):
        pytest.skip(f"{target} does not use these kernels")
    return target


@pytest.fixture
def calls(chip):
    """Our operators run as the chip's machine code, and this list gets each call."""
    with hip_host.running(chip) as made:
        yield made
