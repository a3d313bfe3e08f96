import contextlib
import os
import resource
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import click

from vllm_gfx import recipes
from vllm_gfx.card import planning, result
from vllm_gfx.cluster import layout, network, ray
from vllm_gfx.findings import Finding
from vllm_gfx.launch import (
    build,
    download,
    exposure,
    fast,
    gguf,
    host,
    listener,
    model,
    offline,
    options,
    overrides,
    report,
    repository,
    request,
    startup,
)
from vllm_gfx.launch.findings import has_error
from vllm_gfx.launch.plan import Plan, plan

SECONDS = click.IntRange(1, 10**6)


class Serve(options.TakesVllmFlags):
    """Handles --help=TOPIC, which click would refuse."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and (topics := [word for word in args if word.startswith("--help=")]):
            execute(["vllm", "serve", topics[0]], {**os.environ, build.PLANNED: "1"})
        return super().parse_args(ctx, args)


def execute(argv: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    try:
        os.execve(build.program(argv[0]) or argv[0], list(argv), environ)
    except OSError as error:
        raise click.ClickException(f"cannot run {argv[0]}: {error.strerror}") from error


def program_findings(made: Plan) -> Iterator[Finding]:
    if has_error(made.findings):
        return
    if not build.program(made.engine):
        message = f"There is no `{made.engine}` on PATH to start."
        yield Finding("no-engine", "error", message, f"nix run .#serve-{made.choice.runs_as or 'cpu'}")
    elif not made.build.manifest and not made.build.is_foreign:
        message = "vLLM is not in this environment, and it will fail unless it can import vllm_gfx."
        yield Finding("engine-elsewhere", "warning", message, "# pip install vllm-gfx's checkout beside vLLM")
    if made.request.nodes > 1 and made.request.uses_ray and not build.program("ray"):
        fix = '# build with extraGroups = [ "ray" ]' if made.build.manifest else "pip install ray"
        yield Finding("no-ray", "error", "There is no `ray` on PATH to start.", fix)


def start(made: Plan, place: layout.Layout | None, probe_seconds: float | None) -> NoReturn:
    made = replace(made, request=fast.hidden_from_vllm(made.request, os.environ))
    env = made.environment(os.environ)
    if env.get(exposure.NO_DUMPS) == "1":  # The process's own core file has the prompts too.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if place or probe_seconds:
        import asyncio  # These take longer to import than the plan takes.

        from vllm_gfx.cluster import node, probe

        if place:
            sys.exit(asyncio.run(node.run(made, place, env, probe_seconds)))
        asyncio.run(probe.run(made, env, probe_seconds or 0))
    execute(made.argv, env)


@click.command("serve", cls=Serve, context_settings=options.PASS_ON)
@click.option("--dry-run", is_flag=True, help="Print the whole plan, and stop.")
@options.as_json
@options.target_list
@options.sysroot
@click.option(overrides.INSIST, "insist", is_flag=True, help="Keep an HSA override that would be refused.")
@click.option(exposure.ALLOW, "allow_no_key", is_flag=True, help="Listen beyond loopback with no API key.")
@click.option(
    "--max-memory-share",
    type=options.Number(0.01, 1),
    help="The most of each GPU's memory that the launcher may choose, such as 0.5.",
)
@click.option("--skip-model-check", is_flag=True, help="Do not run the trial, and choose no parser.")
@click.option(result.SKIP, is_flag=True, help="Do not check the card's kernels, and ignore what was found.")
@click.option(planning.NO_TUNING, is_flag=True, help="Do not use the choices that `tune` has stored.")
@click.option(
    network.PRIVATE, "is_private", is_flag=True, help="Only the group's machines can reach each other."
)
@click.option("--probe", is_flag=True, help="Try an all-reduce before a start on several GPUs.")
@click.option("--probe-timeout", type=SECONDS, default=120, show_default=True, help="Seconds for the probe.")
@click.option("--join-port", type=click.IntRange(1, 65535), help="Where the nodes meet: --master-port + 1.")
@click.option("--join-timeout", type=SECONDS, default=600, show_default=True, help="Seconds for all to join.")
@click.option(
    "--start-timeout", type=SECONDS, help="Stop if it has not answered this long after its download."
)
@click.option(
    "--start-lock",
    "locks",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="With --start-timeout: take turns to start with the servers that name the same file.",
)
@click.argument(
    "words",
    metavar="[MODEL] [VLLM FLAGS]...",
    nargs=-1,
    type=click.UNPROCESSED,
    shell_complete=options.a_file,
)
def command(
    dry_run: bool,
    as_json: bool,
    names: tuple[str, ...] | None,
    sysroot: Path,
    insist: bool,
    allow_no_key: bool,
    max_memory_share: float | None,
    skip_model_check: bool,
    skip_card_check: bool,
    no_tuning: bool,
    is_private: bool,
    probe: bool,
    probe_timeout: int,
    join_port: int | None,
    join_timeout: int,
    start_timeout: int | None,
    locks: tuple[Path, ...],
    words: tuple[str, ...],
) -> None:
    """Choose the GPUs, print the plan, and start `vllm serve`.

    Every other flag is vLLM's; --help=all lists them. With no MODEL, it serves $VLLM_GFX_DEFAULT_MODEL or
    else Qwen/Qwen3-0.6B. `--config daily` serves a model that suits the card.

    --fast trades a little accuracy for speed, and --no-fast undoes a recipe's.
    """
    if locks and not start_timeout:
        raise click.UsageError("--start-lock needs --start-timeout")
    turn = click.get_current_context().with_resource(contextlib.ExitStack())
    held = turn.enter_context(startup.turn(() if dry_run else locks))
    machine, built = host.read(sysroot), build.read(names, os.environ)
    resolved = recipes.resolve(words, machine, built, os.environ)
    asked = replace(request.parse(resolved, os.environ), max_share=max_memory_share)
    place = layout.layout(asked, join_port, join_timeout) if asked.nodes > 1 else None
    find = repository.finder(asked, os.environ)
    made = plan(machine, built, asked, os.environ, insist, allow_no_key)
    made = made.noting(*network.findings(asked, os.environ, is_private, sysroot))
    if sysroot == Path("/") or not dry_run:
        if address := listener.address(asked):
            made = made.noting(*listener.availability(*address))
        if place:
            made = made.noting(*layout.findings(place), *ray.findings(asked, os.environ))
    if not dry_run:
        made = made.noting(*program_findings(made))
    if cards := planning.cards(
        made, machine, sysroot, find, os.environ, None if dry_run else report.checking
    ):
        made = cards.planned(checks=not skip_card_check, tunes=not no_tuning)
    if not has_error(made.findings):
        if skip_model_check:
            made = model.unjudged(gguf.unpacked(made, find, os.environ), machine)
        else:
            made = model.judged(made, machine, find, os.environ, report.progress)
        made = offline.from_cache(made, find)

    if as_json:
        report.show_json(report.plan_json(made))
    else:
        report.show(report.plan_lines(made, is_brief=not dry_run), err=not dry_run)
    if has_error(made.findings):
        sys.exit(1)
    if not dry_run:
        download.prepare(made.request, find)
        if start_timeout:
            startup.watch(asked, start_timeout, held, os.environ)
        turn.close()
        start(made, place, probe_timeout if probe else None)
