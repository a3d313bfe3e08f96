"""The options that bench and compare share, and the run that they ask for."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from vllm_gfx.bench import builds, session, suite
from vllm_gfx.bench.measure import Limits
from vllm_gfx.bench.results import Results
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.smoke.interrupt import interruptible

F = TypeVar("F", bound=Callable[..., None])
SECONDS = click.FloatRange(min=0, min_open=True)
say = partial(click.echo, err=True)


@dataclass(frozen=True)
class Options:
    case: tuple[str, ...]
    repeats: int
    fresh: bool
    startup_timeout: float
    step_timeout: float


def add(command: F) -> F:
    option = partial(click.option, show_default=True)
    for each in (
        option("--step-timeout", type=SECONDS, default=7200, help="Seconds for one load or accuracy task."),
        option("--startup-timeout", type=SECONDS, default=3600, help="Seconds for a server to start in."),
        option("--fresh", is_flag=True, help="Replace earlier results, and do not resume."),
        option("--repeats", type=click.IntRange(1, 1000), default=3, help="Server starts for each case."),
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


def measure(path: Path, sides: Mapping[str, tuple[str | None, Path]], options: Options) -> list[Results]:
    """Runs a suite. `sides` gives each label's build and result file."""
    cases = suite.choose(suite.load(path, os.environ), options.case)
    session.require_tools(cases)
    for build, _ in sides.values():
        builds.argv(build)  # Refuse a mistyped B before A takes hours to compile.
    opened = []
    for label, (build, file) in sides.items():
        say(f"{label}preparing the build; results go to {file}")
        opened.append(session.open_side(label, build, file, cases, options.fresh))
    limits = Limits(options.startup_timeout, options.step_timeout)
    if received := asyncio.run(interruptible(session.run(opened, cases, options.repeats, limits, say))):
        say("Interrupted. Finished runs are kept: run it again, without --fresh, to go on.")
        sys.exit(128 + received)
    return [side.results for side in opened]
