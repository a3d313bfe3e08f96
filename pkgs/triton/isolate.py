"""isolate.py LIBRARY: make Triton's library call the LLVM that is linked into it, whatever else is loaded.

It exports all of that LLVM, so the loader would give it ROCm's wherever a process has loaded HIP globally, as torch
and vLLM do. The import then crashes. This marks the library as `ld -Bsymbolic` would, in place of an optional hint.
"""

import struct
import sys
from pathlib import Path

PT_DYNAMIC, DT_SYMBOLIC, DT_RELACOUNT = 2, 16, 0x6FFFFFF9
ENTRY = struct.Struct("<QQ")


def isolate(library: Path) -> None:
    with library.open("r+b") as file:
        start, size, count = struct.unpack("<32xQ14xHH", file.read(58))
        file.seek(start)
        segments = [struct.unpack_from("<I4xQ16xQ", file.read(size)) for _ in range(count)]
        [(offset, length)] = [(offset, length) for kind, offset, length in segments if kind == PT_DYNAMIC]
        file.seek(offset)
        tags = [tag for tag, _ in ENTRY.iter_unpack(file.read(length))]
        file.seek(offset + ENTRY.size * tags.index(DT_RELACOUNT))
        file.write(ENTRY.pack(DT_SYMBOLIC, 0))


if __name__ == "__main__":
    isolate(Path(sys.argv[1]))
