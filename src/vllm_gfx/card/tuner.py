"""Leads a tuning: it starts an engine for each set of switches, and stores each choice as soon as it is made.

The main steps' settings come first, then the switches to vLLM's kernels, and then the other steps.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from vllm_gfx.card import contest, identity, planning, tuning_file, worker
from vllm_gfx.card.parts import Switches
from vllm_gfx.card.tuning_file import Choice, Switch, Tuning
from vllm_gfx.findings import Finding
from vllm_gfx.launch import memory, request
from vllm_gfx.launch.plan import Plan
from vllm_gfx.trial import question
from vllm_gfx_hardware import choice, tuning
from vllm_gfx_hardware.tuning import Place

MAIN_SHARE, SWITCHES_SHARE = 0.45, 0.8
"""Of the whole time: when the first and the second stage end."""
GRACE_SECONDS = 30
"""To measure the step that was being tuned when the time ran out."""
UNTIMED = {
    *(f"{each.switch}=1" for each in (choice.GEMM, choice.TILES, choice.SAMPLING, choice.HEAD)),
    *("TORCH_BLAS_PREFER_HIPBLASLT=0", f"{choice.DISABLED}=FLASH_ATTN"),
}
"""The first two have settings of their own, and the steps that are timed have no sampler and no image."""

Steps = dict[str, contest.Times]


class Stopped(Exception):
    """The engine cannot go on, and no candidate is to blame."""


def place_of(entry: list[Any]) -> Place:
    return Place(entry[0], entry[1], tuple(entry[2]))


def name_of(place: Place) -> str:
    return f"{place.setting.partition('.')[2]}{list(place.shape)} at {place.tokens} tokens"


def task_for(made: Plan) -> dict[str, Any]:
    asked = request.parse(made.argv[2:], {})
    kept = (flag.words for name in (memory.SHARE, memory.CACHE, "--hf-token") if (flag := asked.last(name)))
    flags = [*question.words(asked, builds=True), *(word for words in kept for word in words)]
    return {"task": "tune", "model": asked.model, "flags": flags}


@dataclass
class Tuner:
    cards: planning.Cards
    made: Plan
    seconds: float
    progress: Callable[[str], object]
    began: float = field(default_factory=time.time)
    before: Steps = field(default_factory=dict)
    after: Steps = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    candidates: int = 0
    is_cut_short: bool = False

    def __post_init__(self) -> None:
        self.card = self.cards.checks[0].card
        self.file = planning.own_file(self.card)
        known, self.notes = planning.stored(self.card)
        self.known = known or Tuning()
        self.own = Tuning(*self.written())
        self.earlier = set(self.own.choices)
        self.done: dict[Place, str] = {}
        self.banned: list[list[Any]] = []

    def written(self) -> list[tuning_file.File]:
        found = tuning_file.read([self.file], self.card, is_own=True)
        return [each for each in found if not isinstance(each, Finding)]

    def save(self) -> None:
        """Another tuning, of another model, may have written meanwhile."""
        merged = Tuning(*(files := self.written()))
        if not files and self.file.exists():  # A slip in an edit may be all that is wrong with it.
            self.progress(f"the file that was there is now {self.file.replace(f'{self.file}.old')}")
        merged.choices |= {place: self.own.choices[place] for place in self.done}
        merged.switches |= {
            key: each for key, each in self.own.switches.items() if key[0] == self.cards.shapes
        }
        identity.write(self.file, merged.text(self.card))

    def choose(self, place: Place, value: str | None, gain: float) -> None:
        held = self.known.choices.get(place)
        self.done[place] = ""
        if value != (held and held.value):
            self.changes.append(f"{name_of(place)}: {value or 'the default'}, {gain:.2f} times as fast")
            self.progress(self.changes[-1])
        if not held or value != held.value:
            held = Choice(
                setting=place.setting, tokens=place.tokens, shape=place.shape, value=value, gain=gain
            )
        self.known.choices[place] = self.own.choices[place] = held
        self.save()

    def reject(self, entry: list[Any], why: str) -> None:
        self.banned.append(entry)
        message = f"The candidate {entry[3]} for {name_of(place_of(entry))} is left out, since {why}."
        self.notes.append(Finding("candidate-failed", "warning", message, "# please say so in an issue"))

    def events(self, switches: Switches, until: float, has_every_step: bool) -> Iterator[worker.Event]:
        task = task_for(self.made) | {"until": until, "has_every_step": has_every_step, "banned": self.banned}
        lists = {"choices": self.known.values, "earlier": dict.fromkeys(self.earlier, ""), "done": self.done}
        task |= {name: tuning.dumps(each) for name, each in lists.items()}
        env = self.made.env | self.card.under(self.cards.off | switches)
        with worker.started(self.cards.engine, task, env) as child:
            while not child.has_ended:
                if time.time() > self.began + self.seconds + GRACE_SECONDS:
                    self.is_cut_short = True
                    return
                time.sleep(worker.POLL_SECONDS)
                yield from child.news()

    def session(self, switches: Switches, share: float, has_every_step: bool = False) -> tuple[Steps, Steps]:
        """The steps with the default settings and with the chosen ones. A `share` of 0 only measures."""
        steps: tuple[Steps, Steps] = {}, {}
        trying = None
        for event in self.events(switches, self.began + share * self.seconds, has_every_step):
            if "doing" in event:
                self.progress(" ".join([event["doing"], *(f"with {each}" for each in sorted(switches))]))
            elif "chosen" in event:
                self.candidates += event["candidates"]
                self.choose(place_of(event["chosen"]), event["chosen"][3], event["gain"])
            elif "rejected" in event:
                self.reject(event["rejected"], event["why"])
            elif "step" in event:
                steps[0][event["step"]], steps[1][event["step"]] = event["before"], event["after"]
                if share:
                    if not switches or event["step"] not in self.before:
                        self.before[event["step"]] = event["before"]
                    self.after[event["step"]] = event["after"]
            elif event.get("ended") in ("fault", "hang") and trying:
                self.reject(trying, "it hung" if event["ended"] == "hang" else "it faulted")
                return self.session(switches, share, has_every_step)
            elif event.get("ended", "done") != "done":
                raise Stopped(event["detail"])
            self.is_cut_short |= event.get("is_cut_short", False)
            trying = (
                None if event.get("is_default") or event.get("trying") in self.banned else event.get("trying")
            )
        return steps

    def switches(self) -> list[str]:
        """Those of this model's layers. The layers with the most weights come first."""
        parts = self.cards.needed(self.cards.checks[0])
        parts.sort(key=lambda part: ("16-bit" in part.name) == (self.cards.layers.weights != "16-bit"))
        every = dict.fromkeys(each for part in parts for each in self.card.switches(part))
        return [each for each in every if each not in UNTIMED | self.cards.off]

    def contend(self, switch: str, held: Switches, steps: Steps) -> tuple[Switches, Steps]:
        """Whichever is faster, of the engine with the switch and the one without it."""
        other, key = held ^ {switch}, (self.cards.shapes, switch)
        try:
            times = self.session(other, 0)[1]
        except Stopped:
            times = {}
            self.progress(f"the model does not run {'with' if switch in other else 'without'} {switch}")
        if self.is_cut_short:
            return held, steps
        margin = contest.OVERTURNING if key in self.own.switches else contest.MARGIN
        if contest.is_better(times, steps, margin) and self.cards.passes(other):
            self.changes.append(f"{switch} is {'set' if switch in other else 'no longer set'} for this model")
            self.progress(self.changes[-1])
            held, steps = other, times
            self.after |= times
        self.own.switches[key] = Switch(shapes=key[0], switch=switch, is_set=switch in held)
        self.save()
        return held, steps

    def run(self) -> None:
        offered = self.switches()
        held = Switches(self.known.set_for(self.cards.shapes)).intersection(offered)
        held = held if self.cards.passes(held) else Switches()
        if held:  # The gain is told against the default kernels.
            self.before = self.session(Switches(), 0)[0]
        steps = self.session(held, MAIN_SHARE)[1] if offered else {}
        for switch in sorted(offered, key=lambda each: (self.cards.shapes, each) in self.own.switches):
            if time.time() > self.began + SWITCHES_SHARE * self.seconds:
                self.is_cut_short = True
                break
            held, steps = self.contend(switch, held, steps)
        if time.time() < self.began + self.seconds:
            self.session(held, 1, has_every_step=True)
        else:
            self.is_cut_short = True

    def gains(self) -> Mapping[str, dict[str, float]]:
        medians = {
            name: [statistics.median(each[name]) / 1000 for each in (self.before, self.after)]
            for name in self.after
        }
        return {
            name: {
                "before_ms": round(before, 3),
                "after_ms": round(after, 3),
                "gain": round(before / after, 3),
            }
            for name, (before, after) in medians.items()
        }
