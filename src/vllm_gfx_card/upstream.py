"""A pytest plugin that cuts vLLM's own kernel tests down to the selection in upstream.toml."""

import hashlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest

from vllm_gfx_hardware import targets


@dataclass(frozen=True)
class Choice:
    """One entry of upstream.toml, which documents the fields."""

    cases: int
    where: Mapping[str, str] = field(default_factory=dict)
    needs: str | None = None
    triton: bool = False


@cache
def selection() -> dict[str, Choice]:
    """By pytest's node id."""
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return {f"tests/kernels/{test}": Choice(**entry) for test, entry in entries.items()}


def lacks(card: targets.Target, need: str) -> str | None:
    """Why a test with this need cannot run on the card, if it cannot."""
    present, what = {
        "fp8": (card.fp8 != "none", "fp8"),
        "skinny-gemms": (card.skinny_gemm, "wvSplitK or LLMM1"),
        "paged-attention": (card.paged_attention, "native paged-attention kernel"),
    }[need]
    return None if present else f"{card.name} has no {what}"


def fits(item: pytest.Item, choice: Choice, card: targets.Target) -> bool:
    given = item.callspec.params if hasattr(item, "callspec") else {}
    parameters = {name: str(value) for name, value in given.items()}
    on_fp8 = any(re.search("fp8|float8", value) for value in parameters.values())
    return choice.where.items() <= parameters.items() and not (on_fp8 and lacks(card, "fp8"))


def choose(test: str, items: Sequence[pytest.Item], card: targets.Target) -> list[pytest.Item]:
    choice = selection()[test]
    cases = [item for item in items if item.nodeid.partition("[")[0] == test and fits(item, choice, card)]
    if not cases:
        raise pytest.UsageError(f"no case of {test} was collected that upstream.toml asks for")
    chosen = sorted(cases, key=lambda item: hashlib.sha256(item.name.encode()).digest())[: choice.cases]
    for item in chosen:
        if choice.triton:
            item.add_marker("triton")
        if choice.needs and (reason := lacks(card, choice.needs)):
            item.add_marker(pytest.mark.skip(reason=reason))
    return chosen


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--card", choices=list(targets.table()), help="the target of the GPU that torch sees")


@pytest.hookimpl(tryfirst=True)  # Before -m looks at the markers.
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.testsfailed:  # A file did not import, which pytest reports better than we would.
        return
    card = targets.table()[session.config.getoption("--card")]
    ours = [item for item in items if not item.nodeid.startswith("tests/")]
    theirs = [test for test in selection() if test in session.config.args]
    items[:] = ours + [item for test in theirs for item in choose(test, items, card)]
