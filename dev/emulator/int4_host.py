"""The 4-bit operators on CPU tensors: their real host code, with its launches in the interpreter."""

from functools import cache

from dev.emulator.hip_host import HostCode
from dev.setup import hip_build, source

SOURCE = "csrc/rocm/gfx_int4.cu"
OPERATORS = ("gfx_int4_gemm", "gfx_int4_moe_gemm", "gfx_int4_dequantize")


def build() -> hip_build.Build:
    return hip_build.configure(source.patched(["gfx906"]))


@cache
def host() -> HostCode:
    """Loading it also defines the operators in torch.ops._rocm_C, as the extension does."""
    return HostCode(build(), SOURCE, OPERATORS)
