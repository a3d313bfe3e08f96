"""vllm-gfx bench"""

import sys
from pathlib import Path
from typing import Any

import click

from vllm_gfx.bench import options, results, table


@click.command("bench")
@click.argument("suite", type=click.Path(path_type=Path))
@click.option(
    "--build", help="A flake's app, or a command that takes vLLM's flags. [default: vllm-gfx serve]"
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="bench-results.json",
    show_default=True,
    help="The result file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result file, not a table.")
@options.add
def command(suite: Path, build: str | None, output: Path, as_json: bool, **shared: Any) -> None:
    """Measure the speed and accuracy of each case in a suite.

    SUITE is a TOML file, or a folder with a suite.toml, such as recipes/cpu. If it is interrupted, run it
    again to go on. The exit status is 1 if a case failed.
    """
    with options.mistakes_as_wrong_calls():
        [measured] = options.measure(suite, {"": (build, output)}, options.Options(**shared))
    failures = [f"{case.name}: {case.error}" for case in measured.cases if case.error is not None]
    if as_json:
        click.echo(results.dumps(measured))
    else:
        table.show(table.rows(measured), failures)
    sys.exit(1 if failures else 0)
