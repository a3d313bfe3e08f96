"""Finds the files, modules and variables of one vLLM release that our files name, and that another release lacks."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

FOLDERS = ("src", "kernels", "dev", "tests", "checks", "nix", "pkgs", "scripts", "recipes")
SUFFIXES = ("", ".py", ".toml", ".nix", ".yaml")
BASES = ("", "vllm", "csrc", "tests/kernels")
"""Our files give a path from one of these folders of vLLM's."""
WORD = re.compile(r"\w[\w-]{0,80}(?:[./]\w[\w-]{0,80}){1,12}|VLLM_\w+")


def our_files(checkout: Path) -> Iterator[Path]:
    for folder in FOLDERS:
        yield from (
            file
            for file in sorted((checkout / folder).rglob("*"))
            if file.suffix in SUFFIXES and file.is_file()
        )


def paths(tree: Path) -> set[str]:
    """Each file, and each module by its dotted name, from each base."""
    found = set()
    for base in BASES:
        for file in (tree / base).rglob("*.*"):
            path = str(file.relative_to(tree / base))
            found |= {path, path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")}
    return found


def stale(checkout: Path, old: Path, new: Path, dropped_variables: Collection[str]) -> dict[str, list[str]]:
    """By file. A name that is put together as the code runs is not found."""
    gone = paths(old) - paths(new) | {*dropped_variables}
    found = {}
    for file in our_files(checkout):
        words = gone.intersection(WORD.findall(file.read_text(errors="replace")))
        if names := sorted(word for word in words if not (checkout / word).exists()):
            found[str(file.relative_to(checkout))] = names
    return found
