"""A code object, loaded. Its functions are disassembled as they are reached."""

import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from dev.interpreter import descriptor, syntax
from dev.interpreter.chip import Chip
from dev.interpreter.disassembly import disassemble
from dev.interpreter.faults import OutOfBounds, Trap, Unsupported
from dev.interpreter.step import Step
from vllm_gfx.codeobject.elf import functions, metadata


@dataclass(frozen=True)
class Parameter:
    """A place in the argument block. `kind` is the metadata's, such as by_value or hidden_block_count_x."""

    kind: str
    offset: int
    size: int


@dataclass(frozen=True)
class Kernel:
    name: str
    descriptor: descriptor.Descriptor
    parameters: tuple[Parameter, ...]
    hidden_parameters: tuple[Parameter, ...]
    max_threads: int


class Program:
    """`code_object` is one linked ELF, not a bundle, and `objdump` is LLVM's disassembler."""

    def __init__(self, code_object: bytes, objdump: Path) -> None:
        self.code_object, self.objdump = code_object, objdump
        elf = ELFFile(io.BytesIO(code_object))
        if elf["e_machine"] != "EM_AMDGPU":
            raise Unsupported("this is not a code object for an AMD GPU")
        notes = metadata(elf)
        self.chip = Chip(notes["amdhsa.target"].partition("--")[2].partition(":")[0])
        image = bytearray()
        for segment in elf.iter_segments("PT_LOAD"):
            image += bytes(segment["p_vaddr"] - len(image)) + segment.data().ljust(segment["p_memsz"], b"\0")
        self.image = bytes(image)
        text = next(each for each in elf.iter_segments("PT_LOAD") if each["p_flags"] & P_FLAGS.PF_X)
        self.file_offset = text["p_offset"] - text["p_vaddr"]
        table = cast(SymbolTableSection, elf.get_section_by_name(".dynsym"))
        self.symbols = {each.name: each["st_value"] for each in table.iter_symbols()}
        self.functions = functions(elf)
        self.metadata = {each[".name"]: each for each in notes["amdhsa.kernels"]}
        self.instructions: dict[int, syntax.Instruction] = {}
        # By kernel and address, since an instruction is checked against its kernel's registers.
        self.steps: defaultdict[str, dict[int, Step]] = defaultdict(dict)

    def kernel(self, name: str) -> Kernel:
        if name not in self.metadata:
            raise ValueError(f"the code object has no kernel named {name}")
        entry = self.metadata[name]
        address = self.symbols[entry[".symbol"]]
        found = [
            Parameter(each[".value_kind"], each[".offset"], each[".size"]) for each in entry.get(".args", [])
        ]
        return Kernel(
            name,
            descriptor.parse(self.image[address : address + descriptor.LAYOUT.size], address, self.chip),
            tuple(each for each in found if not each.kind.startswith("hidden_")),
            tuple(each for each in found if each.kind.startswith("hidden_")),
            entry[".max_flat_workgroup_size"],
        )

    def instruction_at(self, address: int) -> syntax.Instruction:
        if address not in self.instructions:
            self.disassemble_around(address)
        if address not in self.instructions:
            raise OutOfBounds(f"no instruction starts at {address:#x}")
        return self.instructions[address]

    def disassemble_around(self, address: int) -> None:
        for name, function in self.functions.items():
            extent = range(function.address, function.address + len(function.code))
            if address not in extent:
                continue
            if name == "__assert_fail":
                raise Trap("a device-side assertion failed")
            halves = ["--mattr=+real-true16"] * (self.chip.generation >= 11)  # Names such as v3.h.
            found = disassemble(self.code_object, [str(self.objdump), *halves], extent, self.file_offset)
            self.instructions.update((each.address, each) for each in found)
