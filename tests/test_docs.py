import re

import pytest

from dev.docs import reference
from dev.setup import nix
from dev.setup.workspace import ROOT

TEXTS = {page: page.read_text() for page in reference.pages()}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.network] if name == "module_options" else [])
        for name in reference.TABLES
    ],
)
def test_a_generated_table_stands_once_and_is_current(name):
    try:
        current = reference.table(name)
    except nix.NoNixpkgs as error:
        pytest.skip(str(error))
    found = [
        table for text in TEXTS.values() for each, table in reference.BLOCK.findall(text) if each == name
    ]
    assert found == [current], f"run: scripts/docs {name}"


def anchors(text):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
    }


@pytest.mark.parametrize("page", TEXTS, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        linked = (page.parent / path).resolve() if path else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked.read_text())
    named = re.findall(r"`((?:benchmarks|checks|nix|pkgs|scripts|src|tests)/[\w./-]+)[` ]", TEXTS[page])
    assert [path for path in named if not (ROOT / path).exists()] == []
