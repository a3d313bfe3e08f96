import pytest

from vllm_gfx_hardware import choice, targets


@pytest.fixture
def chip(target):
    if not choice.needs_extension(targets.table()[target]):
        pytest.skip(f"{target} does not use these kernels")
    return target
