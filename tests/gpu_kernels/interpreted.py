"""Runs Triton kernels that need no vLLM in the interpreter."""

import pytest

from dev.fake_gpu import rocm_platform, triton_offline
from dev.fake_gpu.triton_launch import execute
from vllm_gfx import codeobject
from vllm_gfx_card import reference
from vllm_gfx_hardware import targets
from vllm_gfx_kernels import bfloat16


def offline(target, kernel, function, *arguments):
    if not kernel.is_for(targets.table()[target]):
        pytest.skip(f"{target} does not use this kernel")

    def run():
        triton_offline.install(target)
        bfloat16.teach_triton(target)
        with triton_offline.listen(execute):
            return function(*arguments)

    return rocm_platform.forked(run)


def error_and_spills(case):
    """The error is a share of what its type allows."""
    with triton_offline.capture() as launches:
        error = reference.error(case.prepare("cpu")(), case.expected()) / reference.limit(case.dtype)
    return error, max(codeobject.parse(each.code_object).kernels[0].vgpr_spills for each in launches)
