"""Instructions, as llvm-objdump prints them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dev.interpreter.spellings import known_as

LITERAL = re.compile(r"\blit\((\w+)\)")  # LLVM 22 marks a literal that could have been an inline constant.
LINE = re.compile(r"^\s+(\S.*?)\s*// ([0-9A-F]+):((?: [0-9A-F]{8})+)", re.MULTILINE)
ENCODING = re.compile(r"(_(e32|e64|sdwa|dpp))+$")


@dataclass(frozen=True)
class Instruction:
    address: int
    words: tuple[int, ...]
    text: str

    @property
    def mnemonic(self) -> str:
        return self.text.partition(" ")[0]

    @property
    def opcode(self) -> str:
        """The mnemonic without its encoding, as gfx9 spells it: v_add_u32 for v_add_nc_u32_dpp."""
        return known_as(ENCODING.sub("", self.mnemonic))

    def halves(self) -> list["Instruction"]:
        """The two operations of a dual instruction, each as it would be printed alone."""
        texts = [text.replace("v_dual_", "v_") for text in self.text.split(" :: ")]
        return [replace(self, text=text + ", vcc_lo" * text.startswith("v_cndmask")) for text in texts]

    def fields(self) -> tuple[list[str], dict[str, str]]:
        """The operands, and the value of each modifier. That of a flag is empty."""
        *operands, tail = self.text.partition(" ")[2].split(", ")
        words = tail.split()
        return [*operands, *words[:1]], {word.partition(":")[0]: word.partition(":")[2] for word in words[1:]}


def parse(listing: str) -> Iterator[Instruction]:
    for text, address, words in LINE.findall(listing):
        yield Instruction(
            int(address, 16), tuple(int(word, 16) for word in words.split()), LITERAL.sub(r"\1", text)
        )
