"""A card's worker that imports no engine. The file in $MOCK_CARD says what happens, and gets a log beside it.

`fails` lists a part, a switch that cures it or null, and what it does until then. `times` has the recorded
microseconds of each setting's candidates, the default first, and `steps` those of a step under each switch.
After a fault or a hang, the next `resets` workers cannot open the GPU.
"""

import json
import os
import sys
import time
from itertools import cycle
from pathlib import Path

from vllm_gfx.card import contest
from vllm_gfx_hardware import tuning

script = Path(os.environ["MOCK_CARD"])
card, task = json.loads(script.read_text()), json.loads(sys.stdin.readline())
resets = script.with_suffix(".resets")
with script.with_suffix(".log").open("a") as log:
    print(json.dumps(task | {"env": dict(os.environ)}), file=log)


def say(**event):
    print(json.dumps(event), flush=True)


def is_set(switch):
    name, _, value = switch.partition("=")
    return value in os.environ.get(name, "")


def misbehave(how, **event):
    if how in ("fault", "hang") and "resets" in card:
        resets.write_text(str(card["resets"]))
    if how == "stall":  # Until the launcher has gone.
        sys.exit(sys.stdin.read())
    if how == "hang":
        say(limit=0.2, **event)
        time.sleep(600)
    if how == "interrupt":
        time.sleep(1)
        os.kill(os.getppid(), 15)
        time.sleep(600)
    if how in ("fault", "full"):
        print(card.get("log", ""), file=sys.stderr)
        sys.exit("Memory access fault by GPU node-1" if how == "fault" else "HIP out of memory")


def check():
    for part in task["parts"]:
        say(part=part)
        if not sys.stdin.readline():
            return
        fails = (
            how for name, cure, how in card.get("fails", []) if name == part and not (cure and is_set(cure))
        )
        misbehave(outcome := next(fails, "passed"))
        say(outcome=outcome, detail=card.get("detail", ""))


def tune():
    choices, earlier, done = (tuning.loads(task[name]) for name in ("choices", "earlier", "done"))
    for name, recorded in card.get("times", {}).items() if task["until"] > time.time() else ():
        place, default = tuning.Place(name, 1, (64,)), next(iter(recorded))
        holder = choices.get(place, default)
        rivals = [each for each in recorded if each != holder and [name, 1, [64], each] not in task["banned"]]
        for each in rivals if place not in done else ():
            say(trying=[*place, each], is_default=each == default)
            misbehave(recorded[each], trying=[*place, each])
        if place not in done:
            turns = {value: cycle(times) for value, times in recorded.items()}
            margin = contest.OVERTURNING if place in earlier else contest.MARGIN
            value, gain = contest.winner(holder, rivals, lambda each, turns=turns: next(turns[each]), margin)
            say(chosen=[*place, None if value == default else value], gain=gain, candidates=len(recorded))
    steps = next(times for switch, times in card["steps"].items() if is_set(switch))
    for step, times in steps.items():
        say(step=step, before=times, after=times)


if resets.exists() and (left := int(resets.read_text() or 0)):
    resets.write_text(str(left - 1))
    sys.exit("RuntimeError: No HIP GPUs are available\nSome general advice.")
misbehave(card.get("at first"))
time.sleep(card.get("seconds", 0))
if task["task"] == "offered":
    choices = tuning.loads(task["choices"])
    say(
        offered=tuning.dumps(
            {at: each for at, each in choices.items() if each in card["times"].get(at.setting, ())}
        )
    )
else:
    {"check": check, "tune": tune}[task["task"]]()
