"""vllm-gfx audit"""

import json
import sys
from pathlib import Path

import click
from rich.console import Console

from vllm_gfx.codeobject import display, instructions, report
from vllm_gfx.launch import options

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("audit")
@click.argument("files", type=FILE, nargs=-1, required=True)
@click.option(
    "--targets", "chosen", type=options.TargetList(), help="Only these targets; each must have kernels."
)
@click.option(
    "--kernel", metavar="TEXT", default="", help="List each kernel with TEXT in its name; none may be a stub."
)
@click.option(
    "--objdump", type=FILE, help="The disassembler. By default, ROCm's llvm-objdump or the one on PATH."
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, with every kernel.")
def command(
    files: tuple[Path, ...], chosen: tuple[str, ...] | None, kernel: str, objdump: Path | None, as_json: bool
) -> None:
    """Report on the AMD GPU kernels in compiled files.

    FILES are code objects, offload bundles, or libraries such as vLLM's _rocm_C.abi3.so. For each target and
    function it shows how many variants are real and how many are stubs, the most registers, spilled VGPRs and
    bytes of LDS that one takes, and which kinds of instruction they use.
    """
    selection = report.Selection(chosen or (), kernel.strip())
    result = report.audit(list(dict.fromkeys(files)), selection, objdump or instructions.find_objdump())
    if as_json:
        click.echo(json.dumps(display.as_json(result), indent=2))
    else:
        console = Console(width=None if sys.stdout.isatty() else 200)
        for part in display.as_text(result, each_kernel=bool(selection.text)):
            console.print(part, crop=False)
    sys.exit(0 if result.ok else 1)
