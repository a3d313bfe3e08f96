import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import click
from rich import box
from rich.console import Console
from rich.table import Table

from vllm_gfx import card_names
from vllm_gfx.launch import options
from vllm_gfx.launch.choice import build_for
from vllm_gfx_hardware import runtime, targets
from vllm_gfx_hardware.targets import Target


def table(chips: Sequence[Target]) -> Table:
    result = Table(
        "target", "wave", "matrix", "bf16", "fp8", "products", box=box.SIMPLE_HEAD, show_edge=False
    )
    for chip in chips:
        facts = (str(chip.wave), chip.matrix, chip.bf16, chip.fp8) if chip.is_gpu else ("",) * 4
        result.add_row(chip.name, *facts, ", ".join(chip.products))
    return result


def answer(chip: Target) -> Iterator[str]:
    yield f"{chip.name}: {', '.join(chip.products)}"
    target = build_for(chip.name)
    if target is None:
        yield "  No build has code for it, and no override is safe on it."
        return
    if target != chip.name:
        yield f"  It runs {target}'s code; the launcher sets {runtime.OVERRIDE}={runtime.version(target)}."
    yield f"  nix run .#serve-{target}"


@click.command("targets")
@options.as_json
@click.argument("product", nargs=-1, shell_complete=options.TargetList().shell_complete)
def command(as_json: bool, product: tuple[str, ...]) -> None:
    """List the targets, or find the one for a card such as RX 7900 XTX."""
    name = " ".join(product)
    chips = card_names.search(name) if product else list(targets.table().values())
    if as_json:
        click.echo(
            json.dumps(
                {"targets": [asdict(chip) | {"build": build_for(chip.name)} for chip in chips]}, indent=2
            )
        )
    elif not product:
        Console().print(table(chips))
    else:
        for chip in chips:
            click.echo("\n".join(answer(chip)))
    if not chips:
        raise click.ClickException(
            f"no card is known as {name!r}; `vllm-gfx targets` lists them, and `vllm-gfx doctor` reads yours"
        )
