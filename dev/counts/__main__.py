"""The command behind scripts/counts."""

import importlib
import importlib.metadata
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout

import click

from dev.setup import command, hip
from dev.setup.workspace import ROOT

PAGE = ROOT / "docs/performance.md"
ON_THE_PAGE = ("step", "peer")
SECTIONS = (*ON_THE_PAGE, "gemm", "attention", "int4_dense", "int4_moe")
"""Each is a module of this package."""


def section(name: str) -> str:
    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        text = importlib.import_module(f"dev.counts.{name}").text()
    compilers = f"{hip.compiler_version()} and Triton {importlib.metadata.version('triton')}"
    return f"These counts are from {compilers}.\n\n{text}"


def rewritten(page: str, name: str, text: str) -> str:
    """The page gets a section's text down to its first subheading."""
    summary = text.partition("\n### ")[0].strip()
    marked = re.compile(rf"^(<!-- counts: {name} -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
    return marked.sub(lambda old: f"{old[1]}{summary}\n{old[2]}", page)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, type=click.Choice(SECTIONS, case_sensitive=False))
@click.option("--write", is_flag=True, help="Rewrite the sections step and peer of docs/performance.md.")
def main(names: tuple[str, ...], write: bool) -> None:
    """Print what whole steps and single kernels cost, as Markdown. It needs no GPU.

    These are counts from machine code, not timings. docs/performance.md explains them.
    """
    if write and (absent := set(names) - set(ON_THE_PAGE)):
        raise click.UsageError(f"docs/performance.md has no section {min(absent)}")
    for name in names or (ON_THE_PAGE if write else SECTIONS):
        # A process each: vLLM chooses its platform once, and an operator can be registered once.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            text = process.submit(section, name).result()
        click.echo(f"## {name}\n\n{text}\n")
        if write:
            PAGE.write_text(rewritten(PAGE.read_text(), name, text))


if __name__ == "__main__":
    command.exit_with(lambda: main(prog_name="scripts/counts"))
