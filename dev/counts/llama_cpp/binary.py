"""The few code objects that we run, out of a library of over a gigabyte."""

import tempfile
from functools import cache
from pathlib import Path

from elftools.elf.elffile import ELFFile

from dev import interpreter
from dev.setup import debian, hip
from dev.setup.workspace import Failure, digest, run, step
from vllm_gfx.codeobject import container

PACKAGE = "libggml0-backend-hip"
MACHINES = {0x2F: "gfx906", 0x36: "gfx1030", 0x41: "gfx1100"}
"""By the low byte of an ELF header's flags."""
FLAGS_OFFSET = 48
KERNELS = (
    "13mul_mat_vec_qIL9ggml_type",
    "13mul_mat_vec_fI6__half",
    "9mul_mat_qIL9ggml_type2E",
    "9mul_mat_qIL9ggml_type8E",
    "9mul_mat_qIL9ggml_type12E",
    "9mul_mat_qIL9ggml_type14E",
    "15flash_attn_tileILi128ELi128E",
)
"""A part of the mangled name by which each source file's code object is found."""


def extract(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (package,) = debian.download((), (PACKAGE,), Path(scratch))
        (out / "version").write_text(run("dpkg-deb", "--field", package, "Version").strip())
        run("dpkg-deb", "--extract", package, Path(scratch, "root"))
        with next(Path(scratch).rglob("libggml-hip.so")).open("rb") as file:
            section = ELFFile(file).get_section_by_name(".hip_fatbin")
            if section is None:
                raise Failure(f"{PACKAGE} has no GPU code")
            for image in container.bundles(section.data()):
                if target := MACHINES.get(image[FLAGS_OFFSET]):
                    for kernel in (each for each in KERNELS if each.encode() in image):
                        (out / f"{kernel}.{target}").write_bytes(image)


def folder() -> Path:
    return step("llama-cpp", digest(debian.TESTING, PACKAGE, MACHINES, KERNELS), extract)


def version() -> str:
    return (folder() / "version").read_text()


@cache
def loaded(kernel: str, target: str) -> interpreter.Program:
    return interpreter.Program((folder() / f"{kernel}.{target}").read_bytes(), hip.toolchain().objdump)


def find(part: str, target: str) -> tuple[interpreter.Program, str]:
    """The one kernel whose mangled name has `part`, and its code object."""
    program = loaded(next(each for each in KERNELS if part.startswith(each)), target)
    names = [name for name in program.metadata if part in name]
    if len(names) != 1:
        raise Failure(
            f"{PACKAGE} {version()} has {len(names)} kernels named {part} for {target}, and not one"
        )
    return program, names[0]
