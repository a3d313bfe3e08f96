"""The fuzzer's parsers still run, and take the inputs that once broke them."""

import os

import pytest

from dev.fuzz import parsers


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    parsers.prepare()


def test_the_seeds_reach_a_plan():
    assert "vllm serve" in parsers.tool("serve", "model", "--targets=gfx906")
    for parser in parsers.PARSERS.values():
        for seed in parser.seeds:
            parser.read(os.fsencode(seed))
