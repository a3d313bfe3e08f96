"""The first start's check of one card: it finds the fewest switches under which each kind of layer passes."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from vllm_gfx.card import identity, result, worker
from vllm_gfx.card.identity import Card
from vllm_gfx.card.parts import Part
from vllm_gfx.card.result import HARMFUL, OUTCOMES, PASSING, Attempt, Result
from vllm_gfx.launch import defaults, host
from vllm_gfx.launch.build import Build
from vllm_gfx_hardware import sensors

MOST_WORKERS = 6
WORKER_BYTES = 2 * 2**30
"""What one takes at most, of the machine's memory or of the GPU's."""
BUSY_PERCENT = 50
FOR_THE_CHECK = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_TRITON_FORCE_FIRST_CONFIG": "1",  # Timing every variant of a kernel would take minutes.
    defaults.AITER: "0",  # So would its builds at first use.
}

Switches = frozenset[str]


def kept(card: Card, engine: worker.Engine) -> list[Path]:
    """The results for this card, driver and build. Each set of variables has its own."""
    return sorted(card.folder.glob(f"check-{card.gpu.target}-{identity.digest(card.key, engine.key)}-*.json"))


class Check:
    """Without `progress` it runs nothing, and gives only what is known."""

    def __init__(
        self, card: Card, built: Build, engine: worker.Engine, progress: Callable[[str], object] | None
    ) -> None:
        self.card, self.built, self.engine, self.progress = card, built, engine, progress
        name = f"{identity.digest(card.key, engine.key)}-{identity.digest(card.variables)[:6]}"
        self.file = card.folder / f"check-{card.gpu.target}-{name}.json"
        self.report = self.file.with_suffix(".md")
        self.attempts: list[Attempt] = []
        self.may_run = self.was_busy = self.has_lacked = False
        self.problem = ""
        """Why the result could not be kept."""

    def known(self, part: Part, off: Switches) -> Attempt | None:
        """A pass also holds under the switches of other parts. A failure may have come from one of those parts."""
        for each in self.attempts:
            differing = off.symmetric_difference(each.switches)
            is_alike = each.outcome == "passed" and differing.isdisjoint(self.card.switches(part))
            if each.part == part.name and (is_alike or not differing):
                return each
        return None

    def worker_count(self) -> int:
        gpu, free = self.card.gpu, host.read(self.card.root).available_bytes
        sizes = [free, gpu.memory_bytes and gpu.memory_bytes - (gpu.used_bytes or 0)]
        limits = [size // WORKER_BYTES for size in sizes if size is not None]
        return max(1, min(MOST_WORKERS, len(os.sched_getaffinity(0)), *limits))

    def run(self, parts: Sequence[Part], off: Switches) -> Iterator[Attempt]:
        """In several workers at once. One that dies gives an attempt with the part that it was at, or with none."""
        count, env = min(self.worker_count(), len(parts)), self.card.under(off) | FOR_THE_CHECK
        with contextlib.ExitStack() as stack:
            shares = (
                {"task": "check", "parts": [part.name for part in parts[n::count]]} for n in range(count)
            )
            doing = {stack.enter_context(worker.started(self.engine, task, env)): "" for task in shares}
            while not all(each.has_ended for each in doing):
                time.sleep(worker.POLL_SECONDS)
                for each, event in [(one, said) for one in doing for said in one.news()]:
                    doing[each] = part = event.get("part", doing[each])
                    if (outcome := event.get("outcome") or event.get("ended", "done")) != "done":
                        doing[each] = ""
                        yield Attempt(
                            part, sorted(off), self.judged(outcome, event["detail"]), event["detail"]
                        )

    def judged(self, outcome: str, detail: str) -> str:
        if outcome in ("error", "fault") and worker.NO_ROOM.search(detail):
            return "busy"
        is_overloaded = os.getloadavg()[0] > 2 * len(os.sched_getaffinity(0)) + MOST_WORKERS
        return "late" if outcome == "hang" and (self.was_busy or is_overloaded) else outcome

    def note(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        if self.progress:
            path = f", with {attempt.path}" if attempt.switches else ""
            self.progress(f"{attempt.part}{path}: {OUTCOMES[attempt.outcome]}")

    def survey(self, parts: Iterable[Part], off: Switches) -> None:
        """One worker's fault or hang can end the others, and together they may fill the GPU. `attempt` decides."""
        waiting = [part for part in parts if not self.known(part, off)]
        while self.may_run and len(waiting) > 1:
            reached = set()
            for each in self.run(waiting, off):
                reached.add(each.part)
                if each.part and each.outcome in ("passed", "wrong", "error"):
                    self.note(each)
            left = [part for part in waiting if part.name not in reached]
            waiting = left if len(left) < len(waiting) else []

    def attempt(self, part: Part, off: Switches) -> Attempt:
        if found := self.known(part, off):
            return found
        found = Attempt(part.name, sorted(off), "busy")
        if self.may_run:
            first = next(iter([*self.run([part], off)]), found)
            # A worker that ended before it came to the part could not use the GPU at all.
            found = first if first.part else Attempt(part.name, sorted(off), "busy", first.detail)
            self.may_run = found.outcome != "busy"
            self.note(found)
        else:
            self.has_lacked = True
        return found

    def cure(self, part: Part, off: Switches) -> Switches:
        """The switches to add, if the part fails and passes with them. Each is tried alone, and then all of them."""
        if self.attempt(part, off).outcome in ("passed", "busy"):
            return Switches()
        left = [each for each in self.card.switches(part) if each not in off]
        paths = dict.fromkeys(map(Switches, [*([each] for each in left), left] if left else []))
        return next(
            (path for path in paths if self.attempt(part, off | path).outcome == "passed"), Switches()
        )

    def settle(self) -> Result:
        """Parts share switches, so each one that is set sends the check through all of them again."""
        off: dict[str, str] = {}
        parts = self.card.parts
        while True:
            self.survey(parts, now := Switches(off))
            part, path = next(((part, path) for part in parts if (path := self.cure(part, now))), (None, now))
            if part is None:
                break
            failure = f"a kernel for {part.name} {OUTCOMES[self.attempt(part, now).outcome]}"
            off |= dict.fromkeys(sorted(path), failure)
        return Result(
            self.setting(), self.attempts, off, {part.name: self.outcome(part, now) for part in parts}
        )

    def outcome(self, part: Part, off: Switches) -> str:
        """A part that has no kernel left under these switches is judged by the one that was switched off."""
        found = self.attempt(part, off).outcome
        tried = [each.outcome for each in self.attempts if each.part == part.name and off >= {*each.switches}]
        return found if found == "passed" else next((each for each in tried if each in HARMFUL), found)

    def setting(self) -> dict[str, str]:
        card = self.card
        return {
            "card": f"{card.gpu.target} with {card.compute_units} compute units",
            "runs as": card.runs_as,
            "Linux": card.linux,
            **self.built.versions,
            "variables": " ".join(f"{name}={value}" for name, value in card.variables.items()),
        }

    def load(self) -> None:
        stored = result.read(self.file)
        self.attempts = [each for each in stored.attempts if each.outcome not in PASSING] if stored else []

    def save(self, found: Result) -> None:
        try:
            identity.write(self.file, found.text())
            identity.write(self.report, result.report(found))
        except OSError as error:
            self.problem = f"{self.file.parent} cannot be written ({error.strerror})"

    @contextlib.contextmanager
    def running(self, is_fresh: bool = False) -> Iterator[None]:
        """Another start waits here, and then finds the result."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # `save` says so.
                self.card.folder.mkdir(parents=True, exist_ok=True)
                stack.callback(os.close, lock := os.open(self.card.folder, os.O_RDONLY))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self.say("waiting for another server's check")
                    fcntl.flock(lock, fcntl.LOCK_EX)
            self.attempts = []
            if not is_fresh:
                self.load()
            self.was_busy = (sensors.of(self.card.gpu, self.card.root).busy_percent or 0) >= BUSY_PERCENT
            self.may_run = True
            try:
                yield
            finally:  # What an interrupted check has finished is kept too.
                self.may_run = False
                self.save(self.settle())

    def say(self, text: str) -> None:
        if self.progress:
            self.progress(text)

    def result(self, is_fresh: bool = False) -> Result:
        self.load()
        if self.progress and (is_fresh or self.is_unfinished()):
            with self.running(is_fresh):
                if self.is_unfinished():
                    self.say(f"GPU {self.card.gpu.index} is tried once with this driver and this build")
                self.settle()
        return self.settle()

    def is_unfinished(self) -> bool:
        """Whether an attempt is missing that `settle` would make."""
        self.may_run, may_run = False, self.may_run
        self.has_lacked = False
        self.settle()
        self.may_run = may_run
        return self.has_lacked

    def passes(self, parts: Sequence[Part], off: Switches) -> bool:
        """For a tuning's switches. Only the parts that they change are run."""
        if self.progress and not all(self.known(part, off) for part in parts):
            with self.running():
                self.survey(parts, off)
                for part in parts:
                    self.attempt(part, off)
        return all(self.attempt(part, off).outcome == "passed" for part in parts)
