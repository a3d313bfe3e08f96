"""Finds what some code imports from vLLM and a release does not have."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from dev.upgrade.porting import Tree


def imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each module and name. An import that is only tried is left out."""
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from ((node.module, alias.name) for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name.rpartition(".")[::2] for alias in node.names)
    elif not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def has(vllm: Tree, module: str, name: str) -> bool:
    def text(dotted: str) -> str | None:
        path = dotted.replace(".", "/")
        return vllm.read(f"{path}.py") or vllm.read(f"{path}/__init__.py")

    is_built = module == "vllm" and name.startswith("_")
    is_module = (
        text(f"{module}.{name}") is not None or vllm.folder.joinpath(*module.split("."), name).is_dir()
    )
    return is_built or is_module or bool(re.search(rf"\b{re.escape(name)}\b|import \*", text(module) or ""))


def missing(files: Mapping[str, str], vllm: Tree) -> dict[str, list[str]]:
    """By file. A name counts as present if its module has the word or imports *, so more may be missing."""
    found = {}
    for path, text in files.items():
        with suppress(SyntaxError):  # Conflict markers, which are reported with their patch.
            wanted = {pair for pair in imported(ast.parse(text)) if pair[0].partition(".")[0] == "vllm"}
            if names := sorted(".".join(pair) for pair in wanted if not has(vllm, *pair)):
                found[path] = names
    return found
