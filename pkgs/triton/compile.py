"""compile.py TARGET:WAVE...: the last step of Triton's build, which compiles a matrix product for each GPU."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def square(matrix):  # type: ignore[no-untyped-def]
    places = matrix + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tile = tl.load(places)
    tl.store(places, tl.dot(tile, tile).to(tl.float16))


if __name__ == "__main__":
    for target, wave in (argument.split(":") for argument in sys.argv[1:]):
        print(f"compiling a kernel for {target}", flush=True)
        source = triton.compiler.ASTSource(square, {"matrix": "*fp16"})
        code = triton.compile(source, target=GPUTarget("hip", target, int(wave))).asm["hsaco"]
        if target.encode() not in code:
            sys.exit(f"Triton made no code for {target}")
