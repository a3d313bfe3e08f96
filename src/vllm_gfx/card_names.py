"""Finds the chips that a text names: a product, a code name, a Ryzen model, a PCI ID or lines of `lspci`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from vllm_gfx_hardware.targets import Target, chips

LONGEST_NAME = 5
"""In words."""

LSPCI_LINE = re.compile(r"\s*(?:\w{4}:)?\w\w:\w\w\.\d ")
LSPCI_AMD_GPU = re.compile(r"(?:vga|display|processing acc|\b03[08]0\b|\b1200\b).*(?:\bati\b|\b1002\b)")
# These carry a code name too, often another chip's: an RX 7900's PCIe switch is called Navi 10.
OTHER_FUNCTION = re.compile(r"\b(?:audio|bridge|usb|coprocessor|subsystem)\b|stream port")

# Others used the same numbers, as in GTX 780M and Radeon HD 7900. So what follows their words does not count.
FOREIGN = r"nvidia|geforce|[gr]tx|gt|quadro|intel|epyc|hd|firepro|firegl|mobility|barco|r[vs]?\d{3}\b"
OURS = r"amd|rx|instinct|ryzen|mi ?\d|gfx|[79]\d00 ?xt|radeon (?:pro|ai|vii|\d{3}m)"

# Rewritings of lower-case words, in order, after which a name has one spelling.
REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"\b(?:{FOREIGN})(?![a-z]).*?(?=\b(?:{OURS})|$)", " "),
        (r"\b(?:rog|asus) (?:strix|phoenix)\b", " "),
        (r"\b\d\d?x(?=[a-z]|\d{4})|(?<=[0-9a-z]{4})x\d\b", ""),  # A count: 2xMI50, MI50x2.
        (r"\b(?:amd|radeon|instinct|rx|pro(?! vega))+(?=\b|\d|mi\d|[rvw]\d|vii)", " "),
        # A Ryzen 7600 is no RX 7600, so a processor's model becomes one word with "ryzen".
        (r"\b(?:ryzen|ai(?= *(?:max|\d))|hx(?= *\d{3}\b))(?: +|ai|hx|h\b|[3579]\b)*", "ryzen"),
    )
]


def words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", re.sub(r"™|\((?:tm|r)\)", " ", text.lower()))
    text = " ".join(re.findall(r"[a-z0-9]+", text))
    for pattern, replacement in REWRITES:
        text = pattern.sub(replacement, text)
    return text.split()


def spellings(chip: Target) -> Iterator[str]:
    yield from (chip.name, *chip.products, *chip.other_names)
    yield from (f"Ryzen {model}" for model in chip.processors)
    yield from (model for model in chip.processors if not model.isdecimal())
    for device in chip.device_ids:
        yield from (f"{before}{device:04x}" for before in ("1002:", "0x", "Device ", "DEV_"))


@cache
def index() -> dict[str, list[Target]]:
    """By each spelling without its spaces, so that "7900 XTX" and "7900xtx" are one."""
    found = defaultdict(list)
    for chip in chips().values():
        if chip.is_gpu:
            for key in {"".join(words(name)) for name in spellings(chip)}:
                found[key].append(chip)
    return dict(found)


def is_about_a_gpu(line: str) -> bool:
    return bool(LSPCI_AMD_GPU.search(line)) if LSPCI_LINE.match(line) else not OTHER_FUNCTION.search(line)


def mentions(typed: list[str]) -> Iterator[list[Target]]:
    """What each name among the words can mean. The longest wins: an RX 6800 M is no RX 6800."""
    start = 0
    while start < len(typed):
        for end in range(min(start + LONGEST_NAME, len(typed)), start, -1):
            if meant := index().get("".join(typed[start:end])):
                yield meant
                break
        start = end


def named_in(text: str) -> list[Target]:
    """The chips whose whole names stand in the text. A name that several share yields to a more exact one."""
    lines = filter(is_about_a_gpu, text.lower().splitlines())
    meanings = [meant for line in lines for meant in mentions(words(line))]
    found: dict[Target, None] = {}
    for meant in sorted(meanings, key=len):
        if found.keys().isdisjoint(meant):
            found |= dict.fromkeys(meant)
    return list(found)


def search(text: str) -> list[Target]:
    """The chips that the text names, or else those with a name or an ID that it is a part of."""
    typed = "".join(words(text))
    part = re.compile(rf"(?:^|(?<=[a-z])(?=\d)|(?<= )){' ?'.join(typed[:32])}(?!\d|(?<=[a-z])[a-z])")

    def has_part(chip: Target) -> bool:
        names = (" ".join(words(name)) for name in (chip.name, *chip.products, *chip.other_names))
        return any(map(part.search, names)) or typed in (f"{device:04x}" for device in chip.device_ids)

    return named_in(text) or [chip for chip in chips().values() if len(typed) > 2 and has_part(chip)]
