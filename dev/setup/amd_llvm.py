"""python -m dev.setup.amd_llvm TARGET BITCODE OBJECT: optimise and compile bitcode with AMD's own fork of LLVM.

ROCm's clang is built from that fork, and Debian's is not. AMD publishes it as a library, with no clang. This is a
process of its own because LLVM's options are global, and Triton has another LLVM.
"""

import ctypes
import sys
import zipfile
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from dev.setup import pypi
from dev.setup.workspace import PINS, Failure, step

PROJECT, LIBRARY = "rocm-llvm-python", "rocm/llvm/librocmllvm.so"
SWITCH = "VLLM_GFX_AMD_LLVM"
"""With this variable set, the tests take our kernels' machine code from here."""
TRIPLE = b"amdgcn-amd-amdhsa"
AGGRESSIVE, PIC, DEFAULT_MODEL, OBJECT_FILE = 3, 2, 0, 1
PASSES = (
    "LoopInterleaving",
    "LoopUnrolling",
    "LoopVectorization",
    "SLPVectorization",
)  # clang's -O3 has these.


def library() -> Path:
    def unpack(out: Path) -> None:
        with zipfile.ZipFile(pypi.pinned(PROJECT)) as wheel:
            wheel.extractall(out, [name for name in wheel.namelist() if ".so" in name])

    return step("amd-llvm", PINS[PROJECT]["sha256"][:12], unpack) / LIBRARY


def compile_bitcode(target: str, bitcode: bytes, out: str) -> None:
    llvm, message = ctypes.CDLL(str(library())), c_char_p()

    def make(name: str, *arguments: Any) -> c_void_p:
        function = getattr(llvm, f"LLVM{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def attempt(name: str, *arguments: Any) -> None:
        if getattr(llvm, f"LLVM{name}")(*arguments, byref(message)):
            raise Failure(f"LLVM{name} failed: {message.value!r}")

    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
        make(f"InitializeAMDGPU{part}")
    make("ParseCommandLineOptions", 2, (c_char_p * 2)(b"clang", b"-amdgpu-internalize-symbols"), b"")

    module, back_end = c_void_p(), c_void_p()
    buffer = make("CreateMemoryBufferWithMemoryRangeCopy", bitcode, ctypes.c_size_t(len(bitcode)), b"kernels")
    attempt("ParseIRInContext", make("ContextCreate"), buffer, byref(module))
    attempt("GetTargetFromTriple", TRIPLE, byref(back_end))
    machine = make(
        "CreateTargetMachine", back_end, TRIPLE, target.encode(), b"", AGGRESSIVE, PIC, DEFAULT_MODEL
    )
    make("SetModuleDataLayout", module, make("CreateTargetDataLayout", machine))

    options = make("CreatePassBuilderOptions")
    for name in PASSES:
        make(f"PassBuilderOptionsSet{name}", options, c_int(1))
    if make("RunPasses", module, b"default<O3>", machine, options):
        raise Failure("LLVM refused the pipeline")
    attempt("TargetMachineEmitToFile", machine, module, out.encode(), OBJECT_FILE)


if __name__ == "__main__":
    compile_bitcode(sys.argv[1], Path(sys.argv[2]).read_bytes(), sys.argv[3])
