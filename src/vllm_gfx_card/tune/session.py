"""One engine's share of a tuning. The launcher keeps the choices, which it gets one by one."""

import os
import time
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch

from vllm_gfx.card import contest
from vllm_gfx_card import reference, stopwatch
from vllm_gfx_hardware import tuning
from vllm_gfx_hardware.tuning import Place

ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
START_SECONDS, CANDIDATE_SECONDS = 900, 120
LAYER_MS, STEP_MS = 15, 100
"""How long one timing lasts."""
MOST_TOKENS_IN_A_GRAPH = 2048
"""A larger step's graph would take much memory, and Python's share of such a step is small."""


class Session:
    def __init__(self, task: Mapping[str, Any], say: Callable[..., None], limit: float) -> None:
        self.say, self.limit = say, limit
        self.choices, self.earlier, self.done = (
            tuning.loads(task[name]) for name in ("choices", "earlier", "done")
        )
        self.banned = {
            (Place(name, tokens, tuple(shape)), value) for name, tokens, shape, value in task["banned"]
        }

    def read_by(self, call: Any) -> dict[Place, list[str]]:
        """The places and their candidates, which change when one kernel hands over to another."""
        tuning.use(self.choices)
        with call.undone():
            call.prepared()()
        return dict(tuning.offered)

    def decide(self, place: Place, offers: list[str], call: Any, until: float) -> None:
        from vllm_gfx_card.tune import calls

        default = offers[0]

        def trying(value: str) -> None:
            self.say(trying=[*place, value], is_default=value == default, limit=CANDIDATE_SECONDS)
            tuning.use({**self.choices, place: value})

        def is_right(value: str) -> bool:
            if (place, value) in self.banned:
                return False
            trying(value)
            try:
                why = "" if calls.agree(call.results(), expected, self.limit) else "its result is wrong"
            except Exception as error:
                torch.cuda.synchronize()  # After a fault this raises too, and the launcher starts anew.
                traceback.print_exc()
                why = f"it raised {type(error).__name__}"
            if why:
                self.say(rejected=[*place, value], why=why)
            return not why

        @cache
        def prepared(value: str) -> Callable[[], object]:
            return stopwatch.replayable(call.prepared())

        def timed(value: str) -> float:
            trying(value)
            return stopwatch.microseconds(prepared(value), LAYER_MS)

        trying(default)
        try:
            expected = call.results()
        except calls.Incomparable:
            return
        if not any(each.is_floating_point() and each.isfinite().all() and each.any() for each in expected):
            return  # No candidate could be seen to be wrong.
        if not calls.agree(call.results(), expected, self.limit):
            return  # Or to be right.
        held = self.choices.get(place, default)
        holder = held if held == default or (held in offers and is_right(held)) else default
        rivals = [each for each in offers if each != holder and time.time() < until and is_right(each)]
        is_whole = time.time() < until
        with call.undone():
            margin = contest.OVERTURNING if place in self.earlier else contest.MARGIN
            value, gain = contest.winner(holder, rivals, timed, margin)
        prepared.cache_clear()
        torch.cuda.empty_cache()  # Each graph had memory of its own.
        self.choices.pop(place, None)
        if value != default:
            self.choices[place] = value
        if is_whole or value != held:
            self.done[place] = ""
            self.say(chosen=[*place, self.choices.get(place)], gain=round(gain, 2), candidates=len(offers))

    def tune(self, found: Any, until: float) -> None:
        """The layers that take the most of the step come first."""
        layers = {id(call): call for place, call in found.by_place.items() if place not in self.done}

        def cost(call: Any) -> float:
            with call.undone():
                run = stopwatch.replayable(call.prepared())
                return stopwatch.microseconds(run, 1) * int(max(map(found.counts.get, call.places)))

        for call in sorted(layers.values(), key=cost, reverse=True) if time.time() < until else ():
            seen = {place for place, owner in found.by_place.items() if owner is not call}
            while time.time() < until:
                open_ones = {
                    place: offers
                    for place, offers in self.read_by(call).items()
                    if offers[1:] and place not in self.done and place not in seen
                }
                if not open_ones:
                    break
                seen.add(place := next(iter(open_ones)))
                self.decide(place, open_ones[place], call, until)

    def measure(self, name: str, found: Any, in_graph: bool) -> None:
        """The whole step with the defaults and with the choices, in turns."""
        self.say(limit=START_SECONDS)
        parts = [call.prepared() for call in found.whole]

        def step() -> object:
            return [part() for part in parts]

        sides = []
        torch.cuda.empty_cache()
        for choices in (self.choices, {}):
            tuning.use(choices)
            step()
            sides.append((choices, stopwatch.replayable(step) if in_graph else step))
            if not any(place in self.choices for place in tuning.offered):
                break
        times: list[list[float]] = [[] for _ in sides]
        for _ in range(contest.ROUNDS):
            for each, (choices, run) in zip(times, sides, strict=True):
                tuning.use(choices)
                each.append(round(stopwatch.microseconds(run, STEP_MS), 1))
        sides.clear()
        torch.cuda.empty_cache()
        self.say(step=name, before=times[-1], after=times[0])


def run(task: Mapping[str, Any], say: Callable[..., None]) -> None:
    """With `until` in the past, it only measures. Each of the main steps gets an equal share of the time."""
    os.environ.update(ONE_PROCESS)
    say(doing="building the model", limit=START_SECONDS)
    from vllm_gfx_card.tune import calls, steps

    tuning.use(tuning.loads(task["choices"]))
    driver = steps.Driver(task["model"], task["flags"])
    session = Session(task, say, reference.loose_limit(driver.engine.config.model_config.dtype))
    main, others = driver.steps()
    for number, step in enumerate(main + others * task["has_every_step"]):
        if step in others and time.time() > task["until"]:
            say(is_cut_short=True)
            break
        say(doing=str(step), limit=START_SECONDS)
        tuning.use(session.choices)
        if not driver.approach(step):
            continue
        with calls.recording(driver.models()) as found:
            driver.advance()
        shares = 1 if task["has_every_step"] else len(main) - number
        until = time.time() + (task["until"] - time.time()) / shares
        with torch.inference_mode():
            session.tune(found, until)
            session.measure(str(step), found, step.prompt <= MOST_TOKENS_IN_A_GRAPH)
