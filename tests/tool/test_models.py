"""The table of models."""

import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from dev.setup.workspace import ROOT
from vllm_gfx import cli, models
from vllm_gfx.models import cells, formats
from vllm_gfx_hardware import targets


def test_a_model_type_is_in_one_family():
    types = [name for family in models.table().values() for name in family.model_types]
    assert len(types) == len(set(types))


def test_float16_is_claimed_only_with_evidence():
    assert all(family.float16_evidence for family in models.table().values() if family.float16)


def test_a_family_is_unsafe_in_float16_until_it_is_known_to_be_safe():
    types = ("qwen3_moe", "gemma4_unified", "nemotron_h", "qwen", "")
    assert [name for name in types if models.is_safe_in_float16(name)] == ["qwen3_moe"]


def test_the_reader_needs_only_the_standard_library():
    code = "from vllm_gfx import models; print(models.family_of('qwen3').name)"
    assert subprocess.check_output([sys.executable, "-ES", "-c", code], cwd=ROOT / "src") == b"Qwen3\n"


def test_every_member_has_its_shapes_and_every_cell_a_place():
    members = {
        name: (family, keys) for family in models.table().values() for name, keys in family.models.items()
    }
    assert members.keys() == models.document("shapes").keys()
    for name, (family, keys) in members.items():
        assert cells.shape(name).family == family and cells.nearest(cells.shape(name)) == name
        assert set(keys) <= formats.FORMATS.keys()
    for cell in cells.recorded().values():
        assert cell.format in members[cell.model][1] and cell.target in targets.gpu_targets()
        assert bool(cell.reason) == (cell.support in ("slow", "refused")) and cell.support != "unknown"


def command(*words):
    return CliRunner().invoke(cli.main, ["models", *words], catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gemma 4", ["gemma4"]),
        ("GEMMA", ["gemma3", "gemma4"]),
        ("qwen3_5_moe", ["qwen3-5-moe"]),
        ("openai/gpt-oss-120b", ["gpt-oss"]),
        ("Qwen/Qwen3.5-35B-A3B-GPTQ-Int4", ["qwen3-5-moe"]),
    ],
)
def test_a_family_is_found_as_people_type_it(name, keys):
    assert [each["key"] for each in json.loads(command("--json", *name.split()).stdout)["families"]] == keys


def test_the_command_shows_each_cell_with_its_evidence(monkeypatch):
    cell = cells.Cell("gfx906", "gpt-oss-20b", "mxfp4", "slow", "a made-up reason", {"steps": ["a", "b"]})
    monkeypatch.setattr(cells, "recorded", lambda: {("gfx906", "gpt-oss-20b", "mxfp4"): cell})
    text = command("--targets", "GFX906, gfx1151", "gpt-oss").stdout
    assert re.search(r"MXFP4 +unknown +slow", text) and "why: a made-up reason\n  steps: a, b" in text
    [family] = json.loads(command("--targets=gfx906", "--json", "gpt-oss").stdout)["families"]
    assert [each["support"] for each in family["cells"]] == ["unknown", "slow", "refused"]
    assert family["cells"][2]["instead"].endswith("MXFP4")


@pytest.mark.parametrize(("words", "status"), [(["made-up"], 1), (["?"], 1), (["--targets", "gfx1"], 2)])
def test_a_name_that_is_not_known(words, status):
    assert command(*words).exit_code == status
