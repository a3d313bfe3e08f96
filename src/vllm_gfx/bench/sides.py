"""What can be measured: builds, which run a suite, and servers that are already running."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import click
import httpx

from vllm_gfx.bench import builds, host, results, running, session, store, suite
from vllm_gfx.bench.measure import Measurement, now
from vllm_gfx.bench.options import Options, say
from vllm_gfx.bench.results import Results, Run
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.bench.session import Say, Side
from vllm_gfx.bench.store import Store
from vllm_gfx.smoke import kinds
from vllm_gfx.smoke.client import Client
from vllm_gfx.smoke.interrupt import interruptible
from vllm_gfx.smoke.transport import Failure, Refused


def carry_out(work: Coroutine[None, None, None]) -> None:
    if received := asyncio.run(interruptible(work)):
        say("Interrupted. Finished runs are kept: run it again on that file, without --fresh, to go on.")
        sys.exit(128 + received)


def require_tools(cases: Sequence[suite.Case]) -> None:
    if not shutil.which("vllm"):
        raise Invalid("the load needs `vllm` on PATH: use `nix develop`, or scripts/vllm-gfx without Nix")
    if any(case.entry.accuracy for case in cases) and not shutil.which("lm_eval"):
        raise Invalid("the suite measures accuracy, which needs `lm_eval` on PATH; see docs/benchmarks.md")


def build_side(label: str, argv: list[str], file: Store, cases: list[suite.Case], options: Options) -> Side:
    manifest = file.results.build.manifest
    for case in cases:
        if reason := suite.unmet(case, manifest):
            say(f"{label}{case.name} will not start: {reason}")
        elif case.entry.requires and not manifest:
            say(f"{label}{case.name}: the build has no manifest, so `requires` is not checked")

    async def measure(name: str, repeat: int, progress: Say) -> Run:
        [case] = [each for each in cases if each.name == name]
        if reason := suite.unmet(case, manifest):
            return Run(now(), error=f"not started: {reason}")
        logs = file.path.with_name(f"{file.path.stem}-logs") / name / str(repeat + 1)
        unscored = not any(each.accuracy for each in file.runs(name))
        done = await Measurement(case, logs, options.limits, progress).run(argv, with_accuracy=unscored)
        if done.error:
            progress(f"its logs are in {logs}")
        return done

    return Side(label, file, measure)


def of_builds(path: Path, wanted: Mapping[str, tuple[str | None, Path]], options: Options) -> list[Results]:
    """Runs a suite. `wanted` gives each label's build and result file."""
    cases, sides = suite.choose(suite.load(path, os.environ), options.case), []
    require_tools(cases)
    # Refuse a mistake in B before A takes hours to compile.
    commands = {label: builds.argv(build) for label, (build, _) in wanted.items()}
    with contextlib.ExitStack() as claims:
        old = {label: claims.enter_context(store.claimed(file)) for label, (_, file) in wanted.items()}
        for label, (build, file) in wanted.items():
            say(f"{label}preparing the build; results go to {file}")
            planned = [results.Case(case.name, case.settings(), []) for case in cases]
            new = Results(builds.describe(build, options.build_timeout), host.describe(), planned)
            opened = Store.of(file, old[label], new, options.fresh)
            sides.append(build_side(label, commands[label], opened, cases, options))
        carry_out(session.run(sides, [case.name for case in cases], options.repeats, say))
    return [side.store.results for side in sides]


async def describe(client: Client, model: str | None, limit: float) -> results.Build:
    try:
        await kinds.patiently(partial(client.choose, model), limit, lambda text: say(client.shown(text)))
    except Failure as failure:
        raise click.ClickException(client.shown(f"{client.url}: {failure}")) from None
    return results.Build(client.shown(f"{client.model} at {client.url}"), None)


async def asks_for_a_key(client: Client, limit: float) -> bool:
    try:
        await kinds.patiently(client.models, limit, lambda text: say(client.shown(text)))
    except Failure as failure:
        return isinstance(failure, Refused) and failure.status in (401, 403)
    return False


async def owners(clients: Sequence[Client], limit: float) -> list[Client]:
    """Whose one key can be, so that it is never sent to another's server."""
    if len({httpx.URL(client.url).netloc for client in clients}) == 1:
        return list(clients)
    locked = [client for client in clients if await asks_for_a_key(Client(client.url, None, None), limit)]
    if len(locked) > 1:
        raise Invalid("both servers need a key: give one for each --url, in order, with --api-key")
    return locked


def server_side(label: str, client: Client, file: Store, load: suite.Load, options: Options) -> Side:
    return Side(
        label, file, lambda _name, _repeat, progress: running.run(client, load, options.limits, progress)
    )


def of_servers(
    wanted: Mapping[str, tuple[Client, Path]],
    keys: Sequence[str],
    model: str | None,
    load: suite.Load,
    options: Options,
) -> list[Results]:
    """Puts one load on running servers. `wanted` gives each label's server and result file."""
    sides: list[Side] = []

    async def work() -> None:
        clients = [client for client, _ in wanted.values()]
        if len(keys) == 1:
            clients = await owners(clients, options.startup_timeout)
        for client, key in zip(clients, cycle(keys)):
            client.api_key = key
        for label, (client, file) in wanted.items():
            build = await describe(client, model, options.startup_timeout)
            say(f"{label}{build.command}; results go to {file}")
            new = Results(build, host.describe(), [results.Case(running.CASE, {"load": load.settings()}, [])])
            opened = Store.of(file, old[label], new, options.fresh)
            sides.append(server_side(label, client, opened, load, options))
        await session.run(sides, [running.CASE], options.repeats, say)

    with contextlib.ExitStack() as claims:
        old = {label: claims.enter_context(store.claimed(file)) for label, (_, file) in wanted.items()}
        carry_out(work())
    return [side.store.results for side in sides]
