"""vllm-gfx compare"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import click

from vllm_gfx import files
from vllm_gfx.bench import options, results, sides, table
from vllm_gfx.bench.schema import Invalid
from vllm_gfx.compare import chart, report, verdict


def read(files: list[str], for_builds: list[str]) -> list[results.Results]:
    options.refuse(for_builds, "is for two builds and a SUITE, not for result files")
    for file in files:
        if file.lower().startswith(("http://", "https://")):
            raise Invalid("to compare two running servers, use: vllm-gfx bench --url A --url B")
        if not Path(file).exists():
            raise Invalid(f"{file}: no such result file; to compare two builds, name a SUITE after them")
    return [results.load(Path(file)) for file in files]


@click.command("compare")
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@click.argument("suite", type=click.Path(path_type=Path), required=False)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 100),
    default=verdict.THRESHOLD,
    show_default=True,
    help="The smallest change of speed that counts, in percent.",
)
@click.option("--markdown", is_flag=True, help="Print the report for a pull request.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--chart", "svg", type=click.Path(dir_okay=False, path_type=Path), help="Also write an SVG chart."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="bench-results",
    show_default=True,
    help="The folder for the builds' a.json and b.json.",
)
@options.add
def command(
    a: str,
    b: str,
    suite: Path | None,
    threshold: float,
    markdown: bool,
    as_json: bool,
    svg: Path | None,
    output: Path,
    **shared: Any,
) -> None:
    """Find out whether B is slower or less accurate than A.

    A and B are result files of `vllm-gfx bench`. With a SUITE they are builds, which run it in turn: a
    flake's app such as .#serve-gfx906, or a quoted command that takes vLLM's flags. The exit status is 1 if
    a case regressed, failed or did not run in B.
    """
    with options.mistakes_as_wrong_calls():
        if markdown and as_json:
            raise Invalid("choose one of --markdown and --json")
        if math.isnan(threshold):
            raise Invalid("--threshold takes a number")
        if svg and (svg.suffix.lower() != ".svg" or not svg.parent.is_dir()):
            raise Invalid(f"--chart takes a name that ends in .svg, in a folder that exists, not {svg}")
        if suite:
            builds = {"A: ": (a, output / "a.json"), "B: ": (b, output / "b.json")}
            before, after = sides.of_builds(suite, builds, options.Options(**shared))
        else:
            before, after = read([a, b], [*shared, "output"])
        if not before.cases and not after.cases:
            raise Invalid("neither file has a case")
        comparison = verdict.compare(before, after, threshold)
        if as_json:
            click.echo(json.dumps(report.as_json(comparison), indent=2))
        elif markdown:
            click.echo(table.as_markdown(report.rows(comparison), report.notes(comparison)))
        else:
            table.show(report.rows(comparison), report.notes(comparison))
        if svg:
            files.replace(svg, chart.svg(comparison), end="")
    sys.exit(1 if comparison.bad else 0)
