"""The command behind scripts/counts."""

import importlib
import importlib.metadata
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout

import click

from dev.counts import table
from dev.setup import command, hip

PATHS = ("gemm", "attention", "int4_dense", "int4_moe")


def section(path: str) -> str:
    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        module = importlib.import_module(f"dev.counts.{path}")
        return table.section(module.TITLE, module.NOTE, module.rows())


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("paths", nargs=-1, type=click.Choice(PATHS, case_sensitive=False))
def main(paths: tuple[str, ...]) -> None:
    """Print what each tuned path costs, stock beside ours, as Markdown. It needs no GPU.

    These are counts from machine code, not timings. docs/performance.md explains the columns.
    """
    compilers = f"{hip.compiler_version()} and Triton {importlib.metadata.version('triton')}"
    click.echo(f"Counts, not timings. Each cell is stock → ours; `-` is not counted.\nBuilt by {compilers}.")
    for path in paths or PATHS:
        # A process each: vLLM chooses its platform once, and an operator can be registered once.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            click.echo(f"\n{process.submit(section, path).result()}")


if __name__ == "__main__":
    command.exit_with(lambda: main(prog_name="scripts/counts"))
