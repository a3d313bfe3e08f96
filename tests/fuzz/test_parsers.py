"""The fuzzer's parsers still run, and take the inputs that once broke them."""

import json
import os
import struct

import pytest

from dev.fuzz import parsers
from vllm_gfx.codeobject import container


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


RESULTS = parsers.PARSERS["results"].seeds[0]
FOUND = {
    "a host entry far past the end": ("code object", container.PLAIN + struct.pack("<4Q", 1, 2**63, 0, 0)),
    "half a character in a name": ("results", RESULTS.replace("smollm2", r"\ud800")),
    "versions that are no table": ("results", RESULTS.replace('"versions":', '"versions": 1, "were":')),
    "an endless answer": ("answer", json.dumps(parsers.ANSWER).replace(": 2}", f": {10**400}}}")),
}


@pytest.mark.parametrize(("parser", "data"), FOUND.values(), ids=FOUND)
def test_what_the_fuzzer_found_gets_a_result_or_a_message(parser, data):
    parsers.PARSERS[parser].read(os.fsencode(data))
