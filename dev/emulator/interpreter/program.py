"""A gfx906 code object, loaded. Its functions are disassembled as they are reached."""

import io
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from dev.emulator.interpreter import descriptor, syntax
from dev.emulator.interpreter.faults import OutOfBounds, Trap, Unsupported
from dev.emulator.interpreter.step import Step
from vllm_gfx.codeobject.elf import functions, metadata

# By the low byte of the ELF header's flags. gfx908 only adds opcodes to gfx906's.
CHIPS = {0x2F: "gfx906", 0x30: "gfx908"}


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
        if elf["e_machine"] != "EM_AMDGPU" or elf["e_flags"] & 0xFF not in CHIPS:
            raise Unsupported("this is not a code object for gfx906 or gfx908")
        image = bytearray()
        for segment in elf.iter_segments("PT_LOAD"):
            image += bytes(segment["p_vaddr"] - len(image)) + segment.data().ljust(segment["p_memsz"], b"\0")
        self.image = bytes(image)
        table = cast(SymbolTableSection, elf.get_section_by_name(".dynsym"))
        self.symbols = {each.name: each["st_value"] for each in table.iter_symbols()}
        self.functions = functions(elf)
        self.metadata = {each[".name"]: each for each in metadata(elf)["amdhsa.kernels"]}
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
            descriptor.parse(self.image[address : address + descriptor.LAYOUT.size], address),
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
            limits = [f"--start-address={extent.start}", f"--stop-address={extent.stop}"]
            command = [str(self.objdump), "--disassemble", "--disassemble-zeroes", *limits, "-"]
            listing = subprocess.run(
                command, input=self.code_object, stdout=subprocess.PIPE, check=True
            ).stdout
            self.instructions.update((each.address, each) for each in syntax.parse(listing.decode()))
