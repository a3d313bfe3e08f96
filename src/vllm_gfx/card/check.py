"""The first start's check of one card: it finds the fewest switches under which each kind of layer passes."""

import contextlib
import fcntl
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vllm_gfx import files, signals
from vllm_gfx.card import identity, result, worker
from vllm_gfx.card.identity import Card
from vllm_gfx.card.journal import Journal
from vllm_gfx.card.parts import Part, Switches
from vllm_gfx.card.result import DOWN, HARMFUL, OUTCOMES, PASSING, STRIKING, Attempt, Result
from vllm_gfx.card.runner import Runner
from vllm_gfx.findings import Finding
from vllm_gfx.launch.build import Build

MOST_BUSY = 2
"""So many parts that found no room end the check, since each has cost a process."""


def kept(card: Card, build: str = "*") -> list[Path]:
    """The results for this card and driver. Each build and each set of variables has its own."""
    return files.matching(card.folder, f"check-{card.gpu.target}-{card.key[:8]}-{build[:8]}-*.json")


class Check:
    """Without `progress` it runs nothing, and gives only what is known."""

    def __init__(
        self, card: Card, built: Build, engine: worker.Engine, progress: Callable[[str], object] | None
    ) -> None:
        self.card, self.built, self.engine, self.progress = card, built, engine, progress
        name = f"{card.key[:8]}-{engine.key[:8]}-{identity.digest(card.variables)[:6]}"
        self.file = card.folder / f"check-{card.gpu.target}-{name}.json"
        self.report = self.file.with_suffix(".md")
        self.attempts: list[Attempt] = []
        self.journal = Journal(card)
        self.runner: Runner | None = None
        self.has_lacked = False
        self.problem = ""
        """Why the result could not be kept."""

    def known(self, part: Part, off: Switches) -> Attempt | None:
        """A pass also holds under the switches of other parts. A failure may have come from one of those parts.

        That is not worth the risk of stopping the machine again.
        """
        for each in (each for each in self.attempts if each.part == part.name):
            differing = off.symmetric_difference(each.switches)
            is_alike = each.outcome in ("passed", DOWN) and differing.isdisjoint(self.card.switches(part))
            if is_alike or not differing:
                return each
        return None

    def note(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        path = f", with {attempt.path}" if attempt.switches else ""
        self.say(f"{attempt.part}{path}: {OUTCOMES[attempt.outcome]}")

    def hear(self, attempt: Attempt) -> None:
        """A failure counts only once it is clear that no other worker has caused it."""
        self.journal.note(attempt)
        if attempt.outcome == "passed":
            self.note(attempt)

    def survey(self, parts: Iterable[Part], off: Switches) -> None:
        """One worker's fault or hang can spoil the others, and together they may fill the GPU. `attempt` decides."""
        waiting = [part for part in parts if not self.known(part, off)]
        while self.runner and len(waiting) > 1:
            found = self.runner.run(waiting, off)
            if not any(each.outcome in (*STRIKING, "late") for each in found):
                for each in (each for each in found if each.outcome in ("wrong", "error")):
                    self.note(each)
            left = [part for part in waiting if part.name not in {each.part for each in found}]
            waiting = left if len(left) < len(waiting) else []

    def attempt(self, part: Part, off: Switches) -> Attempt:
        if found := self.known(part, off):
            return found
        unreached = Attempt("", sorted(off), "busy")
        if not self.runner:
            self.has_lacked = True
            return unreached
        found = max(self.runner.run([part], off), key=lambda each: bool(each.part), default=unreached)
        if found.outcome != "passed":
            self.note(replace(found, part=part.name))
        if found.outcome in STRIKING:  # It is kept at once, since the GPU may yet take the machine with it.
            self.save(self.so_far())
            self.journal.drop(part.name)
        if not found.part or sum(each.outcome == "busy" for each in self.attempts) >= MOST_BUSY:
            self.runner = None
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

    def failing(self, off: Switches) -> Iterator[Part]:
        """Those that may be. What has stopped the machine comes first, before another part can reach its kernel."""
        yield from (
            part for part in self.card.parts if (was := self.known(part, off)) and was.outcome == DOWN
        )
        self.survey(self.card.parts, off)
        yield from self.card.parts

    def settle(self) -> Result:
        """Parts share switches, so each one that is set sends the check through all of them again."""
        off: dict[str, str] = {}
        parts = self.card.parts
        while True:
            now = Switches(off)
            cures = ((part, path) for part in self.failing(now) if (path := self.cure(part, now)))
            part, path = next(cures, (None, now))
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

    def load(self, is_fresh: bool = False) -> None:
        self.journal, stored = Journal(self.card), None if is_fresh else result.read(self.file)
        if is_fresh:
            self.journal.down.clear()
        lasting = [each for each in stored.attempts if each.outcome not in (*PASSING, DOWN)] if stored else []
        self.attempts = self.journal.failures() + lasting

    def save(self, found: Result) -> None:
        try:
            identity.write(self.file, found.text())
            identity.write(self.report, result.report(found))
        except OSError as error:
            self.problem = f"{self.file.parent} cannot be written ({error.strerror})"

    @contextlib.contextmanager
    def running(self, is_fresh: bool = False) -> Iterator[None]:
        """Another start waits here, and then finds the result."""
        with signals.interrupting(), contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # `save` says so.
                self.card.folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(identity.opened(self.card.folder))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self.say("waiting for another server's check")
                    fcntl.flock(lock, fcntl.LOCK_EX)
            self.load(is_fresh)
            self.runner = Runner(self.card, self.engine, self.hear, is_alone=self.journal.is_wary)
            try:
                yield
            finally:  # What an interrupted check has finished is kept too.
                self.runner = None
                self.journal.close()
                if any(each.outcome != "busy" for each in self.attempts) or not is_fresh:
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

    def so_far(self) -> Result:
        runner, self.runner, self.has_lacked = self.runner, None, False
        found = self.settle()
        self.runner = runner
        return found

    def is_unfinished(self) -> bool:
        """Whether an attempt is missing that `settle` would make."""
        self.so_far()
        return self.has_lacked

    def findings(self) -> Iterator[Finding]:
        if self.problem:
            message = f"Every start will check GPU {self.card.gpu.index} again, since {self.problem}."
            yield Finding("card-check-not-kept", "warning", message)

    def passes(self, parts: Sequence[Part], off: Switches) -> bool:
        """For a tuning's switches. Only the parts that they change are run."""
        if self.progress and not all(self.known(part, off) for part in parts):
            with self.running():
                self.survey(parts, off)
                for part in parts:
                    self.attempt(part, off)
        return all(self.attempt(part, off).outcome == "passed" for part in parts)
