"""Small files built by the real compiler."""

import pytest

from dev.setup import hip
from dev.setup.workspace import digest, run, step

KERNELS = """
#include <hip/hip_runtime.h>
#include <assert.h>

extern "C" __global__ void asserts(float*) { assert(false); }
extern "C" __global__ void traps(float*) { __builtin_trap(); }
extern "C" __global__ void empty(float*) {}
extern "C" __global__ void fills(float* out) { out[threadIdx.x] = 1; }
extern "C" __global__ void checks_then_fills(float* out) { assert(out); out[threadIdx.x] = 1; }

namespace demo {
template <int N> __global__ void reverses(float* data) {
  __shared__ float tile[N];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[N - 1 - threadIdx.x];
}
template __global__ void reverses<64>(float*);
template __global__ void reverses<256>(float*);
}

extern "C" __global__ void dots(_Float16 __attribute__((ext_vector_type(2)))* pairs, float* out) {
  atomicAdd((int*)out, (int)__builtin_amdgcn_fdot2(pairs[threadIdx.x], pairs[threadIdx.x + 64], 0, false));
}

extern "C" __global__ __attribute__((amdgpu_num_vgpr(24))) void spills(volatile float* data) {
  float held[100];
  _Pragma("unroll") for (float& value : held) value = data[threadIdx.x];
  _Pragma("unroll") for (float& value : held) data[threadIdx.x] = value;
}
"""
SECOND_FILE = 'extern "C" __attribute__((global)) void from_second_file(int* out) { *out = 2; }'


@pytest.fixture(scope="session")
def compiled():
    return lambda target: hip.compile_text(KERNELS, target)


@pytest.fixture(scope="session")
def library():
    """A shared library of two source files, for gfx906 and gfx1151, with these compiler flags."""

    def build(*flags):
        def make(out):
            for name, text in {"first": KERNELS, "second": SECOND_FILE}.items():
                (out / f"{name}.hip").write_text(f"#include <hip/hip_runtime.h>\n{text}")
            run(*command, "-c", "first.hip", "second.hip", cwd=out)
            run(hip.toolchain().lld, "-shared", "first.o", "second.o", "-o", "demo.so", cwd=out)

        command = [*hip.toolchain().command("gfx906:xnack-", "gfx1151"), "-O3", "-fPIC", *flags]
        return step("hip-kernels", digest(KERNELS, SECOND_FILE, command), make) / "demo.so"

    return build
