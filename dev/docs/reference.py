"""The docs' generated tables. Each follows a line `<!-- table: NAME -->`, and scripts/docs rewrites it."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import click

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
        "integer layers and experts": choice.INTEGERS,
        "16-bit experts": choice.PLAIN_EXPERTS,
        "FP8": choice.FP8,
        "MXFP4 and NVFP4": choice.MXFP4,
        "attention": choice.ATTENTION,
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
    """Each symptom with the cure that `explain` puts first when the log tells nothing more."""
    yield "what you see", "what to try first"
    for each in catalogue().signatures:
        yield each.symptom or code(each.text[0]), (each.likely(set()) or each.causes)[0].cure


def patch_sets() -> Rows:
    def names(patches: Iterable[series.Patch]) -> str:
        return ", ".join(code(patch.name) for patch in patches)

    gpus, alike = targets.gpu_targets(), dict[str, list[str]]()
    common = [patch for patch in series.load() if all(map(patch.is_for, gpus))]
    for name in gpus:
        alike.setdefault(names(each for each in series.select([name]) if each not in common), []).append(name)
    yield "targets", "patches"
    yield "every GPU", names(common)
    for own, twins in alike.items():
        yield ", ".join(twins), f"those of every GPU, and {own}" if own else "those of every GPU"
    yield "cpu", names(series.select(["cpu"]))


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
    for make in (products, compatible_chips, failures, patch_sets, omitted, commands, module_options)
}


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
