"""Follows a log from start to start, and keeps only what may have ended the latest."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

from vllm_gfx.explain import statements
from vllm_gfx.explain.context import Context
from vllm_gfx.explain.lines import Line
from vllm_gfx.explain.signatures import Signature, catalogue


class Rank(IntEnum):
    """How well a line tells what ended a start."""

    CAUSE = 0
    """A known error, or the one with which the engine gave up."""
    ERROR = 1
    VAGUE = 2
    """A process died or a call failed, which many things bring about."""
    HINT = 3
    PASSED = 4
    """An error after which its process went on."""
    CONSEQUENCE = 5
    UNEXPLAINED = 6


@dataclass(frozen=True)
class Suspect:
    line: Line
    rank: Rank
    signature: Signature | None = None
    form: int = 0


@dataclass
class Start:
    stage: int = -1
    """The last of the catalogue's `starts` that it has printed."""
    context: Context = field(default_factory=Context)
    is_ready: bool = False
    is_stopped: bool = False
    gave_up: bool = False
    known: dict[Signature, Suspect] = field(default_factory=dict)
    unknown: Suspect | None = None

    def suspects(self) -> list[Suspect]:
        """The best first. Only a known failure is worth naming after another."""
        every = [*self.known.values(), *filter(None, [self.unknown])]
        ranked = sorted(every, key=lambda each: (each.rank, each.line.number))
        return ranked[:1] + [each for each in ranked[1:] if each.signature and each.rank != Rank.VAGUE]

    def survive(self) -> None:
        if not self.gave_up and (self.known or self.unknown):
            self.known = {key: each for key, each in self.known.items() if key.kind == "fatal"}
            self.unknown = None

    def demote(self, rank: Rank) -> None:
        if self.unknown and self.unknown.rank < rank:
            self.unknown = replace(self.unknown, rank=rank)

    def go_on(self, text: str) -> None:
        """A line of ordinary progress."""
        if (
            self.unknown
            and not self.gave_up
            and "[shutdown]" not in text
            and statements.process(text) == statements.process(self.unknown.line.text)
        ):
            self.demote(Rank.PASSED)

    def stop(self) -> None:
        """What the user may have stopped it for, such as a hang, stays."""
        self.is_stopped = True
        # While it loads, vLLM reports that its engine has failed before it tells of the signal.
        if self.unknown and (not self.gave_up if self.is_ready else self.unknown.rank > Rank.ERROR):
            self.unknown = None

    def suspect(self, new: Suspect) -> None:
        if new.signature:
            old = self.known.get(new.signature)
            self.known[new.signature] = old if old and old.rank <= new.rank else new
        elif not self.unknown or (new.rank, new.form) < (self.unknown.rank, self.unknown.form):
            self.unknown = new

    def add(self, line: Line, is_quiet: bool) -> None:
        text = line.text
        events = {name for name, clue in catalogue().events.items() if clue.fits(text)}
        self.context.add(text)
        if "stop" in events:
            self.stop()
        elif "ready" in events:
            self.is_ready, self.is_stopped, self.gave_up, self.known, self.unknown = (
                True,
                False,
                False,
                {},
                None,
            )
            self.context.seen.discard("aiter-lock")
        elif self.is_stopped:
            pass
        elif signature := recognise(text, is_quiet):
            rank = Rank.VAGUE if signature.kind == "vague" else Rank.HINT if is_quiet else Rank.CAUSE
            self.suspect(Suspect(line, Rank.CAUSE if signature.kind == "fatal" else rank, signature))
        elif is_quiet:
            pass
        elif "handled" in events:
            self.demote(Rank.PASSED)
        elif "wrapped" in events:
            self.demote(Rank.ERROR)
        elif events:
            self.gave_up = True
            self.suspect(Suspect(line, Rank.CONSEQUENCE if "consequence" in events else Rank.UNEXPLAINED))
        elif (form := statements.form(text)) is not None:
            rank = Rank.CAUSE if self.gave_up else Rank.ERROR
            is_bare = statements.FORMS[form] is statements.UNEXPLAINED
            self.suspect(Suspect(line, Rank.UNEXPLAINED if is_bare else rank, form=form))


def recognise(text: str, is_quiet: bool) -> Signature | None:
    """In a line that is logged as less than an error, a known error was caught and does not count."""
    candidates = (each for each in catalogue().signatures if not is_quiet or each.kind != "error")
    return next((each for each in candidates if each.fits(text)), None)


@dataclass
class Life:
    latest: Start = field(default_factory=Start)
    failed: tuple[int, int] | None = None
    """Of the last earlier start that failed: the line of its error, and its last line."""

    def add(self, line: Line, is_quiet: bool) -> None:
        stage = next((place for place, clue in enumerate(catalogue().starts) if clue.fits(line.text)), None)
        old = self.latest
        # systemd says "Started" when the process begins or, for our units, when the server is ready.
        is_announced = stage == 0 and old.is_ready and not old.is_stopped and not old.suspects()
        if stage is not None and not is_announced:
            if stage > old.stage and not (old.is_ready or old.is_stopped or old.gave_up):
                self.latest = Start(stage, old.context)  # It got past any error so far.
            else:
                self.latest = Start(stage, Context(old.context.kernel))
                if suspects := old.suspects():
                    self.failed = suspects[0].line.number, line.number - 1
        self.latest.add(line, is_quiet)
