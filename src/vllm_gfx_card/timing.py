"""Times each tuned path against stock. `python -m vllm_gfx_card.timing TARGET [PATH]...` does that alone."""

import importlib
import json
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

from vllm_gfx import supervisor
from vllm_gfx.card import contest
from vllm_gfx_card import markdown, terminal, timed, tool
from vllm_gfx_hardware import targets

# vLLM reads a switch once, so each turn is a process. Taking turns spreads a drift in clocks over both sides.
TURNS = ("ours", "stock", "stock", "ours", "ours", "stock")
TURN_SECONDS = 1800
SWITCH_PREFIX = "VLLM_GFX_STOCK_"

Turn = Mapping[str, float | str]
"""By case: its microseconds, or what went wrong."""


@dataclass(frozen=True)
class Timing:
    path: str
    switch: str
    case: str
    ours_us: list[float]
    stock_us: list[float]
    verdict: str
    """One of "faster", "slower", "within noise", "stock failed" and "failed"."""
    error: str


def compare(ours: Sequence[float], stock: Sequence[float]) -> str:
    if contest.beats(stock, ours):
        return "slower"
    return "faster" if contest.beats(ours, stock) else "within noise"


def judge(path: str, switch: str, case: str, turns: Sequence[tuple[str, Turn]]) -> Timing:
    times: dict[str, list[float]] = {"ours": [], "stock": []}
    errors: dict[str, str] = {}
    for side, turn in turns:
        outcome = turn[case]
        if isinstance(outcome, str):
            errors[side] = outcome
        else:
            times[side].append(round(outcome, 2))
    if "ours" in errors:
        verdict, error = "failed", errors["ours"]
    elif errors:
        verdict, error = "stock failed", errors["stock"]
    else:
        verdict, error = compare(**times), ""
    return Timing(path, switch, case, times["ours"], times["stock"], verdict, error)


def take_turn(module: ModuleType, environment: Mapping[str, str]) -> Turn:
    with tempfile.NamedTemporaryFile("r") as lines:
        argv = [sys.executable, "-m", "vllm_gfx_card.stopwatch", module.__name__, lines.name]
        done = supervisor.run(argv, environment, TURN_SECONDS, cwd=Path(__file__).resolve().parents[1])
        ending = f"the process {tool.ending(done, TURN_SECONDS)}"
        return dict.fromkeys(module.CASES, ending) | dict(map(json.loads, lines))


def paths(target: str) -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(timed.__path__)]
    modules = {name: importlib.import_module(f"{timed.__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if module.TUNED.is_for(targets.table()[target])}


def without_switches(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith(SWITCH_PREFIX)}


def run(
    target: str,
    environment: Mapping[str, str],
    only: Collection[str] = (),
    take: Callable[[ModuleType, Mapping[str, str]], Turn] = take_turn,
    keep: Callable[[list[Timing]], None] = lambda _: None,
) -> list[Timing]:
    timings, ours = [], without_switches(environment)
    for path, module in paths(target).items():
        if path in only or not only:
            terminal.show(f"Timing {path} against stock", sys.stderr)
            sides = {"ours": ours, "stock": {**ours, module.TUNED.switch: "1"}}
            turns = [(side, take(module, sides[side])) for side in TURNS]
            timings += [judge(path, module.TUNED.switch, case, turns) for case in module.CASES]
            keep(timings)
    return timings


if __name__ == "__main__":
    print(markdown.of_timings([asdict(each) for each in run(sys.argv[1], os.environ, sys.argv[2:])]))
