"""The command behind scripts/counts."""

import importlib
import importlib.metadata
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout

import click

from dev.counts import page
from dev.setup import command, hip


def section(name: str) -> str:
    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        text = importlib.import_module(f"dev.counts.{name}").text()
    compilers = f"{hip.compiler_version()} and Triton {importlib.metadata.version('triton')}"
    return f"{text}\n\nThis was counted with {compilers}."


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, type=click.Choice(list(page.RESTS_ON), case_sensitive=False))
@click.option(
    "--write", is_flag=True, help="Rewrite these sections of docs/performance.md, or all that are stale."
)
def main(names: tuple[str, ...], write: bool) -> None:
    """Print what whole steps and single kernels cost, as Markdown. It needs no GPU.

    These are counts from machine code, not timings. docs/performance.md explains them.
    """
    for name in names or (page.stale(page.PAGE.read_text()) if write else page.RESTS_ON):
        counted_from = page.current_hash(name)
        # A process each: vLLM chooses its platform once, and an operator can be registered once.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            text = process.submit(section, name).result()
        click.echo(f"## {name}\n\n{text}\n")
        if write:
            page.PAGE.write_text(page.renewed(page.PAGE.read_text(), name, counted_from, text))


if __name__ == "__main__":
    command.exit_with(lambda: main(prog_name="scripts/counts"))
