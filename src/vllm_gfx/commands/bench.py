"""vllm-gfx bench"""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from vllm_gfx.bench import options, results, sides, store, table
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.bench.suite import Load
from vllm_gfx.compare import report, verdict
from vllm_gfx.smoke import typed
from vllm_gfx.smoke.client import Client

OUTPUT = Path("bench-results.json")
LOAD = ("input_tokens", "output_tokens", "concurrency", "prompts")
of_load = partial(click.option, show_default=True)


def servers(urls: tuple[str, ...], output: Path | None) -> dict[str, tuple[Client, Path]]:
    """What runs behind an address changes unseen, so only a file that the user names is resumed."""
    if len(urls) > 2:
        raise Invalid("give --url once, or twice to compare two servers")
    if not output:
        files = store.free_names(OUTPUT)
    else:
        files = iter([output.with_stem(f"{output.stem}-{side}") for side in "ab"] if urls[1:] else [output])
    return {
        label: (Client(typed.base_url(url), None, timeout=None), next(files))
        for label, url in zip(["A: ", "B: "] if urls[1:] else [""], urls, strict=True)
    }


def show(measured: list[results.Results], as_json: bool) -> None:
    if measured[1:]:
        comparison = verdict.compare(measured[0], measured[1], verdict.THRESHOLD)
        if as_json:
            click.echo(json.dumps(report.as_json(comparison), indent=2))
        else:
            table.show(report.rows(comparison), report.facts(comparison))
    elif as_json:
        click.echo(results.dumps(measured[0]))
    else:
        failed = [case for case in measured[0].cases if case.error is not None]
        table.show(table.rows(measured[0]), [f"{case.name}: {case.error}" for case in failed])


@click.command("bench")
@click.argument("suite", type=click.Path(path_type=Path), required=False)
@click.option(
    "--build", help="A flake's app, or a command that takes vLLM's flags. [default: vllm-gfx serve]"
)
@click.option("--url", multiple=True, help="Measure this running server. Give it twice to compare two.")
@click.option("--api-key", multiple=True, help="The key of each --url, in order. [default: $VLLM_API_KEY]")
@click.option("--model", help="With --url: which of its models. [default: the first]")
@of_load("--input-tokens", type=click.IntRange(1, 1 << 21), default=128, help="With --url: in each prompt.")
@of_load("--output-tokens", type=click.IntRange(2, 1 << 15), default=128, help="With --url: in each answer.")
@of_load("--concurrency", type=click.IntRange(1, 512), default=1, help="With --url: requests at once.")
@click.option(
    "--prompts",
    type=click.IntRange(1, 10_000),
    help="With --url: requests in each run. [default: 4 times --concurrency]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The result file. [default: {OUTPUT}]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@options.add
def command(
    suite: Path | None,
    build: str | None,
    url: tuple[str, ...],
    api_key: tuple[str, ...],
    model: str | None,
    output: Path | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Measure the speed and accuracy of each case in a suite, or the speed of a running server.

    SUITE is a TOML file, or a folder with a suite.toml, such as recipes/cpu. If it is interrupted, run it
    again to go on. The exit status is 1 if a case failed.
    """
    load = {name: shared.pop(name) for name in LOAD}
    with options.mistakes_as_wrong_calls():
        if bool(suite) == bool(url):
            raise Invalid("give either a SUITE, or the --url of a running server")
        if suite:
            options.refuse([*LOAD, "model", "api_key"], "is for --url; a suite has its own")
            measured = sides.of_builds(suite, {"": (build, output or OUTPUT)}, options.Options(**shared))
        else:
            options.refuse(["build", "case", "build_timeout"], "is for a SUITE, not for --url")
            load["prompts"] = load["prompts"] or 4 * load["concurrency"]
            if len(api_key) > len(url):
                raise Invalid("there are more keys than servers")
            keys = [typed.api_key(key) for key in api_key or filter(None, [os.environ.get("VLLM_API_KEY")])]
            measured = sides.of_servers(
                servers(url, output), keys, model, Load(**load), options.Options(**shared)
            )
    show(measured, as_json)
    sys.exit(any(case.error is not None for each in measured for case in each.cases))
