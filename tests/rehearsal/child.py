"""Run by the built environment's Python: compiles a kernel, and says where its packages are."""

import importlib
import json

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

PACKAGES = ("cv2", "flash_attn", "flydsl.compiler", "numba", "pytest", "torch", "triton", "vllm", "xgrammar")


@triton.jit
def fill(out):  # type: ignore[no-untyped-def]
    tl.store(out + tl.arange(0, 64), 1.0)


kernel = triton.compile(
    triton.compiler.ASTSource(fill, {"out": "*fp32"}), target=GPUTarget("hip", "gfx942", 64)
)
places = {name: importlib.import_module(name).__file__ for name in PACKAGES}
print(json.dumps({"code object": kernel.asm["hsaco"][:4].hex(), **places}))
