"""One code object's kernels. LLVM's "User Guide for AMDGPU Backend" gives the metadata's keys."""

import io
import re
from dataclasses import dataclass, field
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from vllm_gfx.codeobject import stubs
from vllm_gfx.codeobject.errors import Unreadable, reading

NT_AMDGPU_METADATA = 32


@dataclass(frozen=True)
class Kernel:
    """A kernel's use of the chip. Registers and scratch are for one lane, LDS for one workgroup.

    LDS is what the kernel declares. What a launch adds, as for any Triton kernel, is not in the file.
    `asserts` says that some path calls the handler of a failed assertion.
    """

    name: str
    function: str
    stub: bool
    asserts: bool
    vgprs: int
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    scratch_bytes: int
    lds_bytes: int
    wave: int
    max_workgroup_size: int
    code_bytes: int


@dataclass(frozen=True)
class CodeObject:
    target: str
    kernels: tuple[Kernel, ...]
    image: bytes = field(repr=False)


def function_name(symbol: str) -> str:
    """A mangled name less its template arguments and parameters: _ZN4vllm3addIfEEvPT_ is vllm::add."""
    start = re.match(r"_Z(N?)", symbol)
    if not start:
        return symbol
    parts, rest = [], symbol[start.end() :]
    while length := re.match(r"L?(\d{1,4})", rest):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:] if start[1] else ""
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or symbol


def metadata(elf: ELFFile) -> dict[str, Any]:
    for section in elf.iter_sections():
        for note in section.iter_notes() if isinstance(section, NoteSection) else ():
            if note["n_name"] == "AMDGPU" and note["n_type"] in (NT_AMDGPU_METADATA, "NT_AMDGPU_METADATA"):
                found: dict[str, Any] = msgpack.unpackb(note["n_descdata"])
                if "amdhsa.target" in found:
                    return found
    raise Unreadable("a code object has no metadata: it is damaged, or older than code object version 4")


def functions(elf: ELFFile) -> dict[str, stubs.Function]:
    found, contents = {}, {}
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
        if symbol["st_info"]["type"] == "STT_FUNC" and isinstance(index := symbol["st_shndx"], int):
            if index not in contents:
                section = elf.get_section(index)
                contents[index] = section["sh_addr"], section.data()
            base, content = contents[index]
            start = symbol["st_value"] - base
            found[symbol.name] = stubs.Function(
                symbol["st_value"], content[start : start + symbol["st_size"]]
            )
    return found


def kernel(entry: dict[str, Any], target: str, code: dict[str, stubs.Function]) -> Kernel:
    name = entry[".name"]
    asserts = stubs.calls(code[name], code.get("__assert_fail"))
    return Kernel(
        name=name,
        function=function_name(name),
        stub=stubs.is_stub(code[name], target, asserts=asserts),
        asserts=asserts,
        vgprs=int(entry[".vgpr_count"]),
        agprs=int(entry.get(".agpr_count", 0)),
        sgprs=int(entry[".sgpr_count"]),
        vgpr_spills=int(entry.get(".vgpr_spill_count", 0)),
        sgpr_spills=int(entry.get(".sgpr_spill_count", 0)),
        scratch_bytes=int(entry[".private_segment_fixed_size"]),
        lds_bytes=int(entry[".group_segment_fixed_size"]),
        wave=int(entry[".wavefront_size"]),
        max_workgroup_size=int(entry[".max_flat_workgroup_size"]),
        code_bytes=len(code[name].code),
    )


def parse(image: bytes) -> CodeObject:
    with reading("a code object"):
        elf = ELFFile(io.BytesIO(image))
        if elf["e_type"] != "ET_DYN":
            raise Unreadable("a code object is not linked yet; link it with ld.lld -shared")
        found = metadata(elf)
        target = found["amdhsa.target"].partition("--")[2].partition(":")[0]
        code = functions(elf)
        kernels = tuple(kernel(entry, target, code) for entry in found["amdhsa.kernels"])
    return CodeObject(target, kernels, image)
