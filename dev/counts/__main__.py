"""The command behind scripts/counts."""

import importlib
import importlib.metadata
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial

import click

from dev.counts.step import command as step
from dev.setup import command, hip
from dev.setup.workspace import ROOT

PAGE = ROOT / "docs/performance.md"
ON_THE_PAGE = ("steps", "layer", "published")
SECTIONS = {
    "steps": "Tokens a second of whole models, on each card.",
    "layer": "One layer's time, llama.cpp's beside ours.",
    "peer": "Instructions, llama.cpp's beside ours.",
    "stock": "One layer's time on RDNA 3 and 4, vLLM's beside ours.",
    "published": "The time model beside llama.cpp's published speeds.",
    "gemm": "Linear layers in 16 bits.",
    "attention": "Attention, vLLM's beside ours.",
    "weights": "Linear layers and experts in 4 bits.",
}
"""Each is a module of this package."""


def section(name: str) -> str:
    with redirect_stdout(sys.stderr):  # vLLM logs to it.
        text = importlib.import_module(f"dev.counts.{name}").text()
    if name in ON_THE_PAGE[1:]:  # The page names the compilers once.
        return str(text)
    compilers = f"{hip.compiler_version()} and Triton {importlib.metadata.version('triton')}"
    return f"The machine code is from {compilers}. {text}"


def rewritten(page: str, name: str, text: str) -> str:
    """The page gets a section's text down to its first subheading."""
    summary = text.partition("\n### ")[0].strip()
    marked = re.compile(rf"^(<!-- counts: {name} -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)
    return marked.sub(lambda old: f"{old[1]}{summary}\n{old[2]}", page)


def show(name: str, write: bool = False) -> None:
    # A process each: vLLM chooses its platform once, and an operator can be registered once.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        text = process.submit(section, name).result()
    click.echo(f"## {name}\n\n{text}\n")
    if write:
        PAGE.write_text(rewritten(PAGE.read_text(), name, text))


@click.group(chain=True, context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Print what whole steps and single kernels cost. It needs no GPU.

    These are counts from machine code and estimates, not timings. docs/performance.md explains them.
    """


main.add_command(step.command)
for name, description in SECTIONS.items():
    write = click.Option(["--write"], is_flag=True, help="Rewrite its section of docs/performance.md.")
    options: list[click.Parameter] = [write] if name in ON_THE_PAGE else []
    main.add_command(click.Command(name, callback=partial(show, name), params=options, help=description))

if __name__ == "__main__":
    command.exit_with(lambda: main(prog_name="scripts/counts"))
