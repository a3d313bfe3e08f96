"""The parsers that the launcher chooses, in the real vLLM."""

import json
from pathlib import Path

import pytest

from dev.setup import engine
from dev.setup.workspace import run
from vllm_gfx import models
from vllm_gfx.launch import chat

DIALECTS = models.document("dialects")
MEANING = {"tools": [["get_weather", {"city": "Paris"}]], "reasoning": ["Hm.", "Hi."]}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    out = tmp_path_factory.mktemp("dialects") / "found.json"
    run(
        engine.engine() / "bin/python",
        Path(__file__).with_name("parse_samples.py"),
        json.dumps(DIALECTS),
        out,
    )
    return json.loads(out.read_text())


@pytest.mark.parametrize(("kind", "field"), [("tools", "tool_parser"), ("reasoning", "reasoning_parser")])
def test_every_parser_is_a_dialect_that_vllm_has(found, kind, field):
    of_families = {getattr(family, field) for family in models.table().values()} - {None}
    assert of_families <= {each["parser"] for each in DIALECTS[kind]} <= set(found["known"][kind])


@pytest.mark.parametrize(
    ("kind", "parser"),
    [(kind, each["parser"]) for kind in DIALECTS for each in DIALECTS[kind] if "sample" in each],
)
def test_a_parser_reads_its_sample(found, kind, parser):
    assert found[kind][parser] == MEANING[kind]


def test_the_plan_knows_which_parsers_have_a_grammar(found):
    assert set(found["enforced"]) == chat.ENFORCED
