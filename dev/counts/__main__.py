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
SECTIONS = ("step", "peer", "gemm", "attention", "int4_dense", "int4_moe")
"""Each is a module of this package, and a section of the page."""


def section(name: str) -> str:
    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        text = importlib.import_module(f"dev.counts.{name}").text()
    compilers = f"{hip.compiler_version()} and Triton {importlib.metadata.version('triton')}"
    return f"{text}\n\nThis was counted with {compilers}."


def rewritten(page: str, name: str, text: str) -> str:
    marked = re.compile(rf"^(<!-- counts: {name} -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
    return marked.sub(lambda old: f"{old[1]}{text.strip()}\n{old[2]}", page)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, type=click.Choice(SECTIONS, case_sensitive=False))
@click.option("--write", is_flag=True, help="Rewrite these sections of docs/performance.md, or all of them.")
def main(names: tuple[str, ...], write: bool) -> None:
    """Print what whole steps and single kernels cost, as Markdown. It needs no GPU.

    These are counts from machine code, not timings. docs/performance.md explains them.
    """
    for name in names or SECTIONS:
        # A process each: vLLM chooses its platform once, and an operator can be registered once.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            text = process.submit(section, name).result()
        click.echo(f"## {name}\n\n{text}\n")
        if write:
            PAGE.write_text(rewritten(PAGE.read_text(), name, text))


if __name__ == "__main__":
    command.exit_with(lambda: main(prog_name="scripts/counts"))
