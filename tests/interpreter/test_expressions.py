"""The same C++ expressions, compiled for a GPU and for this CPU, give the same bits.

Each runs twice: a case to a lane, for the vector ALU, and a case to a workgroup, for the scalar ALU.
"""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from dev import interpreter
from dev.setup import hip
from dev.setup.workspace import digest, run, step
from interpreter import small_kernels

CASES = 128
COMPARISONS = [f"a {relation} b ? c : a" for relation in ("==", "!=", "<", "<=", ">", ">=")]
INTEGER = [
    *COMPARISONS,
    *(f"a {relation} 1234 ? b : c" for relation in ("==", "!=", "<", ">")),
    *(f"a {operator} b" for operator in "+-*&|^"),
    *(f"a {operator} ~b" for operator in "&|^"),
    *(f"~(a {operator} b)" for operator in "&|"),
    *(f"a {operator} (b & BITS - 1)" for operator in ("<<", ">>")),
    *(f"a {operator} (b == 0 || b == T(-1) ? T(3) : b)" for operator in "/%"),
    *(
        "~a",
        "-a",
        "1000 - a",
        "a + 12345",
        "a * 1234",
        "a / 7",
        "a + b + c",
        "a * b + c",
        "a | b | c",
        "a & b | c",
    ),
    *(
        "(a ^ b) + c",
        "(a << 3) + b",
        "(a << 5) | b",
        "(a + b) << 2",
        "a & b | ~a & c",
        "a >> 3 & 31",
        "a | T(64)",
    ),
    *("MIN(a, b)", "MAX(a, b)", "MIN(MIN(a, b), c)", "MAX(MAX(a, b), c)", "MIN(MAX(a, T(3)), T(100))"),
    *("MAX(a, b) - MIN(a, b) + c", "a < 0 ? -a : a", "a + (b < c)", "a - (b < c)", "a & 32 ? b : c"),
    *("i8(a)", "i16(a)", "u8(a >> 8) + u16(b)", "i8(a >> 8) * i8(b)", "a & 0xff00 | b & 0xff"),
    *(f"__builtin_elementwise_{name}_sat(a, b)" for name in ("add", "sub")),
    *("__builtin_elementwise_bitreverse(a)", "__builtin_popcountg(U(a)) + b"),
    *(
        "sizeof(T) < 4 ? a : __builtin_clzg(U(a), -1)",
        "__builtin_ctzg(U(a), -1)",
        "((U(1) << (a & BITS - 1)) - 1) << (b & BITS - 1)",
    ),
    *("__builtin_bit_cast(u32, f32(a))", "__builtin_bit_cast(u64, f64(a)) >> 29", "f32(u8(a >> 8)) * 3"),
]
WORD = [
    *(
        "__builtin_bswap32(a)",
        "__builtin_rotateright32(a, b)",
        "u64(a) * u64(b) >> 32",
        "(u64(a) * b + c) >> 17",
    ),
    *(
        "(a << 8 >> 8) * (b << 8 >> 8)",
        "(a << 8 >> 8) * (b << 8 >> 8) + c",
        "i64(a << 8 >> 8) * (b << 8 >> 8) >> 32",
    ),
    *("a << 7 >> 20", "u16(a) | b << 16", "u32(a) >> 16 | b & 0xffff0000", "u16(a) | b & 0xffff0000"),
    *("__builtin_clrsb(a)", "f32(u8(a >> 16)) + f32(u32(b) >> 24)"),
]
FLOAT = [
    *COMPARISONS,
    *(f"!(a {relation} b) ? c : -a" for relation in ("<", "<=", ">", ">=")),
    *(f"__builtin_{test} ? b : c" for test in ("isnan(a)", "isinf(a)", "isnormal(a)", "isunordered(a, b)")),
    *(f"__builtin_isfpclass(a, {classes}) ? b : c" for classes in (0x94, 0x148, 0x221, 0x2A)),
    *("__builtin_islessgreater(a, b) ? c : a", "a + b", "a - b", "a * b", "T(2) - a", "a * T(0.5) + T(3.25)"),
    *("-a * __builtin_elementwise_abs(b)", "__builtin_elementwise_copysign(a, b)"),
    *(f"__builtin_elementwise_{name}(a)" for name in ("floor", "ceil", "trunc", "roundeven")),
    *(f"{name}(a * T(3), b * T(3)) + T(0)" for name in ("MIN", "MAX")),
    *("a > -100 && a < 100 ? T(i32(a)) : b", "a >= 0 && a < 100 ? T(u32(a)) : b", "f32(a) * 3.f"),
]
NARROW_FLOAT = [
    *("a / b", "__builtin_elementwise_fma(a, b, c)", "__builtin_elementwise_fma(a, -b, T(1))", "f16(a)"),
    *(f"{name}({name}(a * T(3), b * T(3)), c * T(3)) + T(0)" for name in ("MIN", "MAX")),
    *("MIN(MAX(a * b, T(0)), T(1)) + T(0)", "__builtin_fmaf(f16(a), f16(b), c)", "__builtin_sqrtf(a)"),
    *("a > -100 && a < 100 ? T(i16(a)) : b", "a >= 0 && a < 100 ? T(u16(a)) : b"),
]
PAIR = ["a + b", "a - b", "a * b", "a.yx + b.xx", "a * b.yy", "T{a.y, b.x}", "T{a.x, b.x}", "a + T(2)", "-a"]
INTEGER_PAIR = [
    *(*PAIR, "a * b + c", "a << (b & T(15))", "a >> (b & T(15))", "MIN(a, b)", "MAX(a, b)", "a + T(-3)"),
    *(f"__builtin_elementwise_{name}_sat(a, b)" for name in ("add", "sub")),
]
FLOAT_PAIR = [
    *(*PAIR, "__builtin_elementwise_fma(a, -b.yx, c)", "a * T{1, 4}"),
    *(f"{name}(a * T(3), b * T(3)) + T(0)" for name in ("MIN", "MAX")),
    "T{f16(__builtin_fmaf(a.x, b.y, 1.f)), f16(__builtin_fmaf(a.y, b.x, 2.f))}",
]
# For each type, how many of it make one operand, and the expressions.
SUITES = {
    **{f"{kind}{bits}": (1, INTEGER + WORD * (bits == 32)) for kind in "ui" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (1, FLOAT + NARROW_FLOAT * (bits < 64)) for bits in (16, 32, 64)},
    **{f"{kind}16x2": (2, FLOAT_PAIR if kind == "f" else INTEGER_PAIR) for kind in "uif"},
    "f32x2": (2, [*FLOAT_PAIR, "a + T{1, 0}", "a * T{0, 2}", "T{a.y, b.y} * c.yx - a"]),
}
MACROS = """
#pragma clang diagnostic ignored "-Weverything"
#define MIN __builtin_elementwise_min
#define MAX __builtin_elementwise_max
#define BITS (8 * int(sizeof(T)))
"""


def function(suite, head, index):
    width, expressions = SUITES[suite]
    element = suite.removesuffix("x2")
    kind = f"many<{element}, 2>" if width == 2 else element
    body = "".join(
        f"{{ auto at = in + {3 * n * CASES} + i; T a = at[0], b = at[{CASES}], c = at[{2 * CASES}];"
        f" out[{n * CASES} + i] = {expression}; }}\n"
        for n, expression in enumerate(expressions)
    )
    signature = f"{head}_{suite}(const {kind}* __restrict in, {kind}* __restrict out, u32 one)"
    return f"{signature} {{ using T = {kind}; using U = u{element[1:]}; u64 i = {index};\n{body}}}\n"


@pytest.fixture(scope="module")
def program(chip):
    kernels = (function(s, f"KERNEL {by}", by.upper()) for s in SUITES for by in ("thread", "group"))
    return small_kernels.build(MACROS + "".join(kernels), target=chip)


@pytest.fixture(scope="module")
def native():
    text = small_kernels.TYPES + MACROS + "".join(function(s, 'extern "C" void cpu', "one") for s in SUITES)
    toolchain = hip.toolchain()
    command = [toolchain.clang, *small_kernels.FLAGS, "-O1", "-mf16c", "-mfma", "-fPIC", "-c", "native.cpp"]

    def make(out: Path):
        (out / "native.cpp").write_text(text)
        run(*command, cwd=out)
        run(toolchain.lld, "-shared", "native.o", "-o", "native.so", cwd=out)

    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # clang 22 calls it to round a double to a half.
    return ctypes.CDLL(str(step("native-expressions", digest(text, str(command)), make) / "native.so"))


def operands(dtype, shape):
    """A third each of random bits, small numbers and edge cases."""
    random = np.random.default_rng(0)
    bits = np.frombuffer(random.bytes(dtype.itemsize * int(np.prod(shape))), dtype).reshape(shape)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 4]
        small = random.normal(0, 20, shape)
    else:
        limits = np.iinfo(dtype)
        edges = [0, 1, 2, limits.max, limits.max - 1, limits.max // 2, limits.max // 2 + 1, limits.min]
        small = random.integers(-40, 40, shape)
    choices = [bits, small.astype(dtype), random.choice(np.array(edges, dtype), shape)]
    return np.choose(random.integers(0, 3, shape), choices)


@pytest.mark.parametrize("by", ["thread", "group"])
@pytest.mark.parametrize("suite", SUITES)
def test_the_gpu_and_this_cpu_agree(program, native, suite, by):
    width, expressions = SUITES[suite]
    dtype = np.dtype(f"{suite[0]}{int(suite.removesuffix('x2')[1:]) // 8}")
    inputs = operands(dtype, (len(expressions), 3, CASES, width))
    expected, found = np.zeros((2, len(expressions), CASES, width), dtype)
    for case in range(CASES):
        getattr(native, f"cpu_{suite}")(inputs.ctypes, expected.ctypes, case)
    grid, block = (1, CASES) if by == "thread" else (CASES, 1)
    interpreter.launch(
        program, f"{by}_{suite}", grid=grid, block=block, arguments=[inputs, found, np.uint32(0)]
    )

    bits = f"u{dtype.itemsize}"
    differs = ((found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected))).any(
        axis=-1
    )
    assert not {
        expressions[n]: f"{inputs[n, :, case].tolist()} gives {found[n, case]}, not {expected[n, case]}"
        for n, case in np.argwhere(differs)
    }
