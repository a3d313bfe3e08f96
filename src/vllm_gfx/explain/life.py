"""Follows a server through its log, and keeps the lines that may explain why its latest start ended.

A log can hold many starts, and each start many errors that did no harm. Take these lines:

    1  ERROR ImportError: an optional module
    2  INFO  Loading weights
    3  ERROR EngineCore failed to start.
    4  ERROR KeyError: 'qwen9'
    5  RuntimeError: Engine core initialization failed

Lines 1, 3, 4 and 5 each become a `Candidate`, with a `Rank`. Line 2 shows that the process survived line 1, which
lowers that line's rank. Line 3 announces the fatal error, so line 4 gets the best rank. Line 5 only follows from
it. The answer is line 4. clues.toml lists the lines that mark such events, and signatures.toml the known errors.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum

from vllm_gfx.explain import statements
from vllm_gfx.explain.context import Context
from vllm_gfx.explain.lines import Line
from vllm_gfx.explain.signatures import Signature, catalogue

SYSTEMD_STAGE = 0
"""The first stage of a start in clues.toml is systemd's line about it."""


class Rank(IntEnum):
    """How well a line explains the end of a start. Lower is better."""

    CAUSE = 0
    """A known error, or the error with which the engine gave up."""
    ERROR = 1
    """Any other error that has a message."""
    VAGUE = 2
    """A known message with many causes, such as that a process died."""
    WARNING = 3
    """A known message that was logged as less than an error."""
    SURVIVED = 4
    """An error that was caught, or after which its process went on working."""
    CONSEQUENCE = 5
    """An error that only reports an earlier one."""
    UNEXPLAINED = 6
    """A sign of failure with no message, such as the first line of a traceback."""


@dataclass(frozen=True)
class Candidate:
    """A line that may be the error that ended a start."""

    line: Line
    rank: Rank
    signature: Signature | None = None
    """The known error that it matches."""
    form: int = 0
    """Its place in `statements.FORMS`, which breaks a tie between unknown errors."""


@dataclass
class Start:
    """One run of the server, from its launch to its end."""

    stage: int = -1
    """How far it has come, as an index into the catalogue's `starts`."""
    context: Context = field(default_factory=Context)
    is_ready: bool = False
    is_stopping: bool = False
    """Somebody has asked it to stop."""
    has_given_up: bool = False
    """The engine has said that it is failing."""
    known: dict[Signature, Candidate] = field(default_factory=dict)
    """The best line for each known error."""
    unknown: Candidate | None = None
    """The best line that matches no known error."""

    @property
    def has_candidates(self) -> bool:
        return bool(self.known or self.unknown)

    def candidates(self) -> list[Candidate]:
        """The best one, and then the other known errors that have a specific cause."""
        every = [*self.known.values(), *filter(None, [self.unknown])]
        ranked = sorted(every, key=lambda each: (each.rank, each.line.number))
        return ranked[:1] + [each for each in ranked[1:] if each.signature and each.rank != Rank.VAGUE]

    def read(self, line: Line, is_below_error: bool) -> None:
        """`is_below_error` says that the line was logged as a warning or as information."""
        events = {name for name, clue in catalogue().events.items() if clue.fits(line.text)}
        self.context.add(line.text)
        if "stop" in events:
            self.on_stop_request()
        elif "ready" in events:
            self.on_ready()
        elif self.is_stopping:
            return  # A shutdown prints errors that nobody needs to mend.
        elif signature := recognise(line.text, is_below_error):
            self.on_known_error(line, signature, is_below_error)
        elif not is_below_error:
            self.on_other_line(line, events)

    def on_ready(self) -> None:
        """The server is up, so nothing before this line has ended it."""
        self.is_ready = True
        self.is_stopping = self.has_given_up = False
        self.known, self.unknown = {}, None
        self.context.seen.discard("aiter-lock")

    def on_answer(self) -> None:
        """The server has answered a request, so it survived all but errors such as a GPU fault."""
        if not self.has_given_up:
            self.known = {key: each for key, each in self.known.items() if key.kind == "fatal"}
            self.unknown = None

    def on_progress(self, text: str) -> None:
        """A process that logs ordinary progress has survived its own last error."""
        if not self.unknown or self.has_given_up or "[shutdown]" in text:
            return
        if statements.process(text) == statements.process(self.unknown.line.text):
            self.lower_unknown_to(Rank.SURVIVED)

    def on_stop_request(self) -> None:
        """Known errors stay, since one such as a hang may be why the user stopped the server."""
        self.is_stopping = True
        # When a load is interrupted, vLLM says that its engine failed before it mentions the signal.
        # So giving up proves nothing until the server is ready, and only an error with a message counts.
        has_error = self.unknown is not None and self.unknown.rank <= Rank.ERROR
        was_fatal = self.has_given_up if self.is_ready else has_error
        if not was_fatal:
            self.unknown = None

    def on_known_error(self, line: Line, signature: Signature, is_below_error: bool) -> None:
        if signature.kind == "vague":
            rank = Rank.VAGUE
        elif is_below_error and signature.kind != "fatal":
            rank = Rank.WARNING
        else:
            rank = Rank.CAUSE
        earlier = self.known.get(signature)
        if earlier is None or rank < earlier.rank:
            self.known[signature] = Candidate(line, rank, signature)

    def on_other_line(self, line: Line, events: set[str]) -> None:
        if "handled" in events:  # Python raised another error while it handled the last one.
            self.lower_unknown_to(Rank.SURVIVED)
        elif "wrapped" in events:  # The next error wraps the last one, and a known one may say more.
            self.lower_unknown_to(Rank.ERROR)
        elif events & {"giving_up", "consequence"}:
            self.has_given_up = True
            rank = Rank.CONSEQUENCE if "consequence" in events else Rank.UNEXPLAINED
            self.offer_unknown(Candidate(line, rank))
        elif (form := statements.form(line.text)) is not None:
            if statements.FORMS[form] is statements.UNEXPLAINED:
                rank = Rank.UNEXPLAINED
            else:
                rank = Rank.CAUSE if self.has_given_up else Rank.ERROR
            self.offer_unknown(Candidate(line, rank, form=form))

    def offer_unknown(self, new: Candidate) -> None:
        """Of two equally good lines, the earlier stays."""
        if not self.unknown or (new.rank, new.form) < (self.unknown.rank, self.unknown.form):
            self.unknown = new

    def lower_unknown_to(self, rank: Rank) -> None:
        if self.unknown and self.unknown.rank < rank:
            self.unknown = replace(self.unknown, rank=rank)


def recognise(text: str, is_below_error: bool) -> Signature | None:
    """The known error in a line. An ordinary error that was logged as a warning was caught, and does not count."""
    possible = (each for each in catalogue().signatures if not is_below_error or each.kind != "error")
    return next((each for each in possible if each.fits(text)), None)


@dataclass
class History:
    """Splits a log into starts, and remembers only the latest."""

    latest: Start = field(default_factory=Start)
    earlier_failure: tuple[int, int] | None = None
    """For the last earlier start that failed, the numbers of its error's line and of its last line."""

    def read(self, line: Line, is_below_error: bool) -> None:
        stages = (stage for stage, clue in enumerate(catalogue().starts) if clue.fits(line.text))
        if (stage := next(stages, None)) is not None:
            self.on_stage(stage, line)
        self.latest.read(line, is_below_error)

    def on_stage(self, stage: int, line: Line) -> None:
        """A line that a start prints as it begins, such as vLLM's version: the same start's, or a new one's."""
        old = self.latest
        if stage == SYSTEMD_STAGE and old.is_ready and not old.is_stopping and not old.has_candidates:
            return  # For a unit that waits for its server, systemd says "Started" only now.
        is_loading = not (old.is_ready or old.is_stopping or old.has_given_up)
        if is_loading and stage > old.stage:
            self.latest = Start(stage, old.context)  # It has got past every error so far.
            return
        self.latest = Start(stage, Context(old.context.kernel))
        if old.has_candidates:
            self.earlier_failure = old.candidates()[0].line.number, line.number - 1
