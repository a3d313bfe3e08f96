"""Runs parts of the check on one card, in several workers at once."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from vllm_gfx.card import worker
from vllm_gfx.card.identity import Card
from vllm_gfx.card.parts import Part, Switches
from vllm_gfx.card.result import DOWN, STRIKING, Attempt
from vllm_gfx.launch import defaults, host
from vllm_gfx_hardware import sensors, sysfs

MOST_WORKERS = 6
WORKER_BYTES = 2 * 2**30
"""What one takes at most, of the machine's memory or of the GPU's."""
BUSY_PERCENT = 50
RESET_SECONDS, PAUSE_SECONDS = 60.0, 3.0
"""After a fault or a hang the driver may reset the GPU, and no process can open it meanwhile."""
FOR_THE_CHECK = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_TRITON_FORCE_FIRST_CONFIG": "1",  # Timing every variant of a kernel would take minutes.
    defaults.AITER: "0",  # So would its builds at first use.
}


def memory_limits(root: Path) -> Iterator[int | None]:
    """Of this process's control group and those above it. To exceed one can end the whole container or service."""
    group = Path(sysfs.text(root / "proc/self/cgroup").rpartition("0::/")[2])
    return (sysfs.number(root / "sys/fs/cgroup" / each / "memory.max") for each in (group, *group.parents))


def worker_count(card: Card) -> int:
    gpu, free = card.gpu, host.read(card.root).available_bytes
    sizes = [
        free and free // (1 + gpu.integrated),  # Both of a worker's shares come out of it.
        gpu.memory_bytes and gpu.memory_bytes - (gpu.used_bytes or 0),
        *memory_limits(card.root),
    ]
    limits = [size // WORKER_BYTES for size in sizes if size is not None]
    return max(1, min(MOST_WORKERS, len(os.sched_getaffinity(0)), *limits))


class Runner:
    """`hear` gets each part as DOWN before it runs, and again with its outcome."""

    def __init__(
        self, card: Card, engine: worker.Engine, hear: Callable[[Attempt], object], is_alone: bool
    ) -> None:
        self.card, self.engine, self.hear = card, engine, hear
        self.count = 1 if is_alone else worker_count(card)
        self.was_busy = (sensors.of(card.gpu, card.root).busy_percent or 0) >= BUSY_PERCENT
        self.patient_until = 0.0

    def judged(self, outcome: str, detail: str) -> str:
        if outcome in ("error", "fault") and worker.lacked_room(detail):
            return "busy"
        if outcome in STRIKING:
            self.patient_until = time.monotonic() + RESET_SECONDS
        is_overloaded = os.getloadavg()[0] > 2 * len(os.sched_getaffinity(0)) + MOST_WORKERS
        return "late" if outcome == "hang" and (self.was_busy or is_overloaded) else outcome

    def run_once(self, parts: Sequence[Part], off: Switches) -> list[Attempt]:
        count, env, found = min(self.count, len(parts)), self.card.under(off) | FOR_THE_CHECK, []
        shares = ({"task": "check", "parts": [part.name for part in parts[n::count]]} for n in range(count))
        with contextlib.ExitStack() as stack:
            try:
                doing = {stack.enter_context(worker.started(self.engine, task, env)): "" for task in shares}
            except OSError as error:
                return [Attempt("", sorted(off), "busy", f"no process could be started: {error}")]
            while not all(each.has_ended for each in doing):
                time.sleep(worker.POLL_SECONDS)
                for each, event in [(one, said) for one in doing for said in one.news()]:
                    if "part" in event:
                        doing[each] = event["part"]
                        self.hear(Attempt(event["part"], sorted(off), DOWN))
                        each.tell("go")
                    elif (outcome := event.get("outcome") or event.get("ended", "done")) != "done":
                        part, doing[each] = doing[each], ""
                        outcome = self.judged(outcome, event["detail"]) if part else "busy"
                        found.append(Attempt(part, sorted(off), outcome, event["detail"]))
                        if part:
                            self.hear(found[-1])
        return found

    def run(self, parts: Sequence[Part], off: Switches) -> list[Attempt]:
        """A worker that could not use the GPU at all gives an attempt with no part."""
        found = self.run_once(parts, off)
        while not any(each.part for each in found) and time.monotonic() < self.patient_until:
            time.sleep(PAUSE_SECONDS)
            found = self.run_once(parts, off)
        return found
