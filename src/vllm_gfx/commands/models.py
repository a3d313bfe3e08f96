import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from vllm_gfx import models
from vllm_gfx.launch import build, options, support
from vllm_gfx.models import cells, formats
from vllm_gfx.models.cells import Cell
from vllm_gfx.models.names import search
from vllm_gfx_hardware import targets

TRIAL = "`vllm-gfx try MODEL` tries any checkpoint, before its download."


def cells_of(family: models.Family, names: Sequence[str], built: build.Build) -> Iterator[Cell]:
    for model, keys in family.models.items():
        for key in keys:
            yield from (cells.cell(target, model, key) for target in names if key != formats.GGUF)
        yield from (support.of_gguf(target, family, model, built) for target in names if family.tool_parser)


def cell_json(cell: Cell) -> dict[str, Any]:
    return asdict(cell) | {"instead": support.instead(cell) if cell.support == "refused" else None}


def grid(found: Sequence[Cell], names: Sequence[str]) -> Table:
    result = Table("model", "format", *names, box=box.SIMPLE_HEAD, show_edge=False)
    for start in range(0, len(found), len(names)):
        row = found[start : start + len(names)]
        is_first = not start or found[start - 1].model != row[0].model
        result.add_row(
            row[0].model if is_first else "", formats.FORMATS[row[0].format], *(c.support for c in row)
        )
    return result


def details(cell: Cell) -> Iterator[str]:
    yield f"{cell.model} in {formats.FORMATS[cell.format]} on {cell.target}: {cell.support}"
    if cell.reason:
        yield f"  why: {cell.reason}"
    if cell.support == "refused":
        yield f"  instead: {support.instead(cell)}"
    for flag, reason in cell.limits.items():
        yield f"  not with {flag}: {reason}"


@click.command("models")
@options.target_list
@options.as_json
@click.argument("words", metavar="[NAME]", nargs=-1)
def command(names: tuple[str, ...] | None, as_json: bool, words: tuple[str, ...]) -> None:
    """Show which families and formats run on which card, or the details of one such as Gemma 4."""
    built = build.read(names, os.environ)
    if names and not built.gpu_targets:
        raise click.UsageError("the table of models is for GPUs; name one, such as --targets gfx906")
    shown = built.gpu_targets or targets.gpu_targets()
    if not names and len(shown) > 4 and not as_json:
        shown = tuple(target for target in shown if target in cells.FIRST_TARGETS) or shown
    name = " ".join(words).strip()
    families = search(name)
    found = {key: list(cells_of(family, shown, built)) for key, family in families.items()}
    every = [cell for each in found.values() for cell in each]
    if as_json:
        entries = [
            {"key": key, **asdict(families[key]), "cells": [*map(cell_json, found[key])]} for key in found
        ]
        click.echo(json.dumps({"targets": shown, "formats": formats.FORMATS, "families": entries}, indent=2))
    elif every:
        Console(width=40 + 10 * len(shown)).print(grid(every, shown))
        for cell in every if name else ():
            if cell.reason or cell.limits:
                click.echo("\n" + "\n".join(details(cell)))
        click.echo(f"\n{TRIAL}")
    if not families:
        raise click.ClickException(f"no family is known as {name!r}; `vllm-gfx models` lists them. {TRIAL}")
