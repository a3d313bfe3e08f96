"""Compiles the tests' own kernels. They do without HIP's headers, which take longer than all the rest."""

from dev import interpreter
from dev.setup import hip

TYPES = """
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned; using u64 = unsigned long;
using i8 = signed char; using i16 = short; using i32 = int; using i64 = long;
using f16 = _Float16; using f32 = float; using f64 = double;
template <typename T, int N> using many = T __attribute__((ext_vector_type(N)));
"""
DEVICE = """
#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((device))
#define SHARED __attribute__((shared))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define BARRIER() (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \\
                   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
"""
FLAGS = ("-O3", "-std=c++20", "-fwrapv", "-ffp-contract=off", "-fno-math-errno")


def build(text: str, *flags: str, target: str = "gfx906") -> interpreter.Program:
    path = hip.compile_text(TYPES + DEVICE + text, target, (*FLAGS, "-nogpuinc", *flags))
    return interpreter.Program(path.read_bytes(), hip.toolchain().objdump)
