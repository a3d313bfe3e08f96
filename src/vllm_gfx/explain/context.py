"""What a log says about the circumstances of a start: the card, the kernel and the settings."""

import re
from dataclasses import dataclass, field

from vllm_gfx.card_names import named_in
from vllm_gfx.explain.signatures import Clue, catalogue
from vllm_gfx.launch.build import release
from vllm_gfx.launch.diagnosis import STRIX_HALO_KERNEL
from vllm_gfx_hardware import targets
from vllm_gfx_hardware.targets import Target

CHOSEN = re.compile(r"gpus   \d[^:]*: (gfx\w+)")
# Lines that describe a device. A target's name alone may be from a list of what was built, or from a path.
DEVICE = re.compile(
    r"(?:\b(?:GPU|gpu|[Dd]evice)(?: ?\d+)?(?::|  )|GPU arch ?:|for ISA:|found for:|gcnArchName\W|\bName:)"
    r"(.{0,120})|((?:AMD[ _](?:Radeon|Instinct)|Radeon[ _]Instinct).{0,80})"
)
KERNEL = re.compile(
    r"(?:Linux version |Linux-|host +kernel |[Kk]ernel: +|\. This is )(\d\d?\.\d{1,3}\.\d{1,3})"
)
CLUE = Clue(("gfx", "Radeon", "Instinct", "Linux", "host   kernel", "ernel: ", ". This is "))


@dataclass
class Context:
    kernel: str = ""
    chosen: Target | None = None
    """The launcher's choice, which settles it."""
    present: set[Target] = field(default_factory=set)
    seen: set[str] = field(default_factory=set)

    def add(self, text: str) -> None:
        self.seen.update(name for name, clue in catalogue().facts.items() if clue.fits(text))
        if not CLUE.fits(text):
            return
        if kernel := KERNEL.search(text):
            self.kernel = kernel[1]
        if chosen := CHOSEN.search(text):
            self.chosen = targets.chip(chosen[1])
        elif (device := DEVICE.search(text)) and "hidden by a mask" not in text:
            named = named_in(device[1] or device[2] or "")
            self.present.update(named if len(named) == 1 else ())

    def facts(self) -> set[str]:
        """A card that is not integrated is taken to be the one in use. Of two such kinds, neither is."""
        present = {self.chosen} if self.chosen else self.present
        used = {chip for chip in present if not chip.integrated} or present
        facts = set(self.seen)
        if len(used) == 1:
            [card] = used
            facts |= {card.name, "integrated"} if card.integrated else {card.name}
        if any(
            chip.integrated and (chip not in used or chip.name not in targets.table()) for chip in present
        ):
            facts.add("spare-igpu")
        if release(self.kernel) >= release(STRIX_HALO_KERNEL):
            facts.add("new-kernel")
        return facts
