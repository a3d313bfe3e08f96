"""The sorting key of vLLM's top-k kernels. The slow rehearsal builds the kernels themselves."""

import re

from dev.setup import hip, source
from dev.setup.workspace import run

TARGET = "gfx942"
KERNEL = "__global__ void keys(uint32_t* out, const float* x) { *out = convert_to_uint32_v2(*x + 1); }"


def test_a_key_is_made_with_integer_operations(tmp_path):
    header = (source.patched([TARGET]) / "csrc/attention/dsa/topk/topk_histogram_4096.cuh").read_text()
    function = re.search(r"(?ms)^__device__ [^\n]* convert_to_uint32_v2\(.*?^}", header)[0]
    (file := tmp_path / "key.hip").write_text(f"#include <hip/hip_runtime.h>\n{function}\n{KERNEL}\n")
    code = run(
        *hip.toolchain().device_command(TARGET), "-DUSE_ROCM", "-O3", "-S", "-emit-llvm", file, "-o", "-"
    )
    assert "amdgpu_kernel" in code and "llvm.fabs" not in code
