"""The docs' generated tables. Each follows a line `<!-- table: NAME -->`, and scripts/docs rewrites it."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import click

from dev.docs import model_tables
from dev.setup import nix, series
from dev.setup.workspace import ROOT
from vllm_gfx import cli, markdown
from vllm_gfx.explain.signatures import catalogue
from vllm_gfx_hardware import choice, runtime, targets

Rows = Iterator[Sequence[str]]
"""The headings, and then the rows."""

BLOCK = re.compile(r"^<!-- table: (\S+) -->\n((?:\|.*\n)*)", re.MULTILINE)


def code(text: str) -> str:
    return f"``{text}``" if "`" in text else f"`{text}`"


def products() -> Rows:
    kernels = {
        "16-bit decode": choice.GEMM,
        "integer layers": choice.INTEGER_LINEAR,
        "integer experts": choice.INTEGER_EXPERTS,
        "FP8": choice.FP8,
        "MXFP4": choice.MXFP4,
        "attention": choice.ATTENTION,
        "latent attention": choice.LATENT_ATTENTION,
    }
    yield "target", "products", "our kernels that are its defaults"
    for name, target in targets.table().items():
        ours = [words for words, kernel in kernels.items() if kernel.is_for(target)]
        yield name, ", ".join(target.products), ", ".join(ours) or "none"


def compatible_chips() -> Rows:
    yield "chip", "runs the code of", "value", "verdict"
    for name, chip in sorted(targets.chips().items()):
        if chip.compatible:
            verdict = "safe" if chip.compatibility == "safe" else "probably safe; a warning"
            yield name, chip.compatible, runtime.version(chip.compatible), verdict


def failures() -> Rows:
    yield "what you see", "id", "cause", "cure"
    for each in catalogue().signatures:
        for place, cause in enumerate(each.causes):
            yield "" if place else each.symptom or code(each.text[0]), cause.id, cause.why, cause.cure


def patches() -> Rows:
    yield "patch", "targets", "without it"
    for patch in series.load():
        names = ", ".join(patch.targets).replace(", ".join(targets.gpu_targets()), "every GPU")
        yield code(patch.name), names, patch.reason


def patch_sets() -> Rows:
    yield "targets", "patches", "besides those for every GPU"
    gpus, alike = targets.gpu_targets(), dict[tuple[series.Patch, ...], list[str]]()
    for name in gpus:
        alike.setdefault(tuple(series.select([name])), []).append(name)
    for chosen, names in alike.items():
        own = [code(patch.name) for patch in chosen if not all(map(patch.is_for, gpus))]
        yield ", ".join(names), str(len(chosen)), ", ".join(own)


def omitted() -> Rows:
    yield "package", "what you lose"
    yield from tomllib.loads((ROOT / "pkgs/wheels/groups.toml").read_text())["omitted"].items()


def commands() -> Rows:
    yield "`vllm-gfx` …", "what it does"
    context = click.Context(cli.main)
    for name in cli.main.list_commands(context):
        if command := cli.main.get_command(context, name):
            yield code(name), command.get_short_help_str(limit=200)


def module_options() -> Rows:
    """This one needs a nixpkgs."""
    nixpkgs, module = json.dumps(str(nix.nixpkgs())), json.dumps(str(ROOT / "nix/module/instance.nix"))
    options = nix.find().evaluate(f"""
        let pkgs = import {nixpkgs} {{ }}; in with pkgs.lib; optionAttrSetToDocList
          (evalModules {{ modules = [ {module} ]; specialArgs = {{ inherit pkgs; }}; }}).options""")
    yield "option", "default", "meaning"
    for option in options:
        if not option["name"].startswith("_"):
            default = option.get("default", {"_type": "literalMD", "text": "required"})
            text = default["text"] if default["_type"] == "literalMD" else code(default["text"])
            yield code(option["name"]), text, option["description"]


TABLES: dict[str, Callable[[], Rows]] = {
    make.__name__: make
    for make in (products, compatible_chips, failures, patches, patch_sets, omitted, commands, module_options)
} | {"spills": model_tables.spills, "parsers": model_tables.parsers}


def table(name: str) -> str:
    headings, *rows = TABLES[name]()
    return markdown.table(headings, rows, markdown.marked_up) + "\n"


PAGES = ("*.md", "docs/*.md", "dev/**/*.md", "kernels/**/*.md")


def pages() -> list[Path]:
    return sorted(page for pattern in PAGES for page in ROOT.glob(pattern))


def rewrite(names: Collection[str]) -> None:
    def renewed(old: re.Match[str]) -> str:
        return f"<!-- table: {old[1]} -->\n{table(old[1])}" if old[1] in names else old[0]

    for page in pages():
        page.write_text(BLOCK.sub(renewed, page.read_text()))
