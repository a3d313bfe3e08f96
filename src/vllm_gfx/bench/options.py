"""The options that bench and compare share."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import click
from click.core import ParameterSource

from vllm_gfx import redaction
from vllm_gfx.bench.measure import Limits
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.smoke.typed import SECONDS

F = TypeVar("F", bound=Callable[..., None])


def say(text: str) -> None:
    """Hours of measuring do not end because nobody reads the progress."""
    with contextlib.suppress(OSError):
        click.echo(redaction.text(text), err=True)


@dataclass(frozen=True)
class Options:
    case: tuple[str, ...]
    repeats: int
    fresh: bool
    startup_timeout: float
    step_timeout: float
    build_timeout: float

    @property
    def limits(self) -> Limits:
        return Limits(self.startup_timeout, self.step_timeout)


def add(command: F) -> F:
    option = partial(click.option, show_default=True)
    for each in (
        option("--step-timeout", type=SECONDS, default=7200, help="Seconds for one load or accuracy task."),
        option("--startup-timeout", type=SECONDS, default=3600, help="Seconds for a server to start in."),
        option("--build-timeout", type=SECONDS, default=86400, help="Seconds for Nix to compile a build in."),
        option("--fresh", is_flag=True, help="Measure the chosen cases again, and do not resume."),
        option("--repeats", type=click.IntRange(1, 1000), default=3, help="Runs of each case."),
        option("--case", multiple=True, help="Run only this case. May be repeated."),
    ):
        command = each(command)
    return command


@contextlib.contextmanager
def mistakes_as_wrong_calls() -> Iterator[None]:
    try:
        yield
    except (Invalid, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)


def refuse(names: Iterable[str], why: str) -> None:
    for name in names:
        if click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise Invalid(f"--{name.replace('_', '-')} {why}")
