"""The parts that a card's check has begun, on disk, so that a kernel that stops the whole machine runs only once.

It holds for every build and set of variables, since the start after such a stop often has others.
"""

import contextlib
import json
from dataclasses import asdict, replace

from vllm_gfx.card import identity, parts
from vllm_gfx.card.identity import Card
from vllm_gfx.card.result import DOWN, STRIKING, Attempt
from vllm_gfx_hardware import sysfs

BOOT = "proc/sys/kernel/random/boot_id"
KEYS = ("down", "begun")


class Journal:
    def __init__(self, card: Card) -> None:
        self.card, self.boot = card, sysfs.text(card.root / BOOT)
        self.file = card.folder / f"journal-{card.gpu.target}-{card.key}.json"
        try:
            found = json.loads(self.file.read_bytes())
            boot, (down, begun) = found["boot"], ([Attempt(**each) for each in found[key]] for key in KEYS)
        except (OSError, ValueError, TypeError, LookupError):
            boot, down, begun = "", [], []
        is_over = bool(boot and self.boot) and boot != self.boot
        lost = [replace(each, outcome=DOWN) for each in begun if is_over]
        self.is_wary = bool(down or lost)
        """Parts then run one at a time, so that another stop has only one to blame."""
        # Of several, most are innocent. One that has no other kernel is run again, lest it refuse a model.
        self.down = down + [each for each in lost if not lost[1:] or self.left(each)]
        self.begun = {each.part: each for each in begun if not is_over and each.outcome in STRIKING}

    def left(self, attempt: Attempt) -> set[str]:
        """Its part's switches that were not set."""
        card = self.card
        every = {each for part in card.parts if part.name == attempt.part for each in card.switches(part)}
        return every - {*attempt.switches}

    def failures(self) -> list[Attempt]:
        """Those whose kernels the user has not switched off since."""
        own = self.card.in_force if self.down else set()
        by_part = {part.name: own & {*part.switches} for part in parts.PARTS}
        return [
            replace(each, switches=sorted({*each.switches} - own))
            for each in self.down
            if by_part.get(each.part, set()) <= {*each.switches}
        ]

    def note(self, attempt: Attempt) -> None:
        """A fault or a hang stays until the part is run again, since the GPU may never come back from it."""
        if attempt.outcome in (DOWN, *STRIKING):
            switches = sorted({*attempt.switches, *self.card.in_force})
            self.begun[attempt.part] = replace(attempt, switches=switches)
            self.save()
        else:
            self.drop(attempt.part)

    def drop(self, part: str) -> None:
        if self.begun.pop(part, None):
            self.save()

    def close(self) -> None:
        """What an interruption has cut short is not to blame."""
        for each in list(self.begun.values()):
            if each.outcome == DOWN:
                self.drop(each.part)

    def save(self) -> None:
        lists = ([*map(asdict, each)] for each in (self.down, self.begun.values()))
        with contextlib.suppress(OSError):  # The result cannot be kept either, and the plan says so.
            identity.write(self.file, json.dumps({"boot": self.boot, **dict(zip(KEYS, lists, strict=True))}))
