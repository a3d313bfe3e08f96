"""The table of models."""

import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from dev.setup.workspace import ROOT
from vllm_gfx import cli, models
from vllm_gfx.models import cells, formats, names
from vllm_gfx_hardware import choice, targets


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
    for name, (family, keys) in members.items():
        assert cells.shape(name).family == family and cells.nearest(cells.shape(name)) in family.models
        assert set(keys) <= formats.FORMATS.keys()
    for verdict in models.document("verdicts")["verdict"]:
        assert {*verdict.get("targets", ())} <= {*targets.gpu_targets()}
        assert all({*verdict.get("formats", ())} <= {*members[name][1]} for name in verdict["models"])
        assert ("reason" in verdict) == (verdict.get("support") in ("slow", "refused"))


def test_tuned_or_stock_follows_from_the_choice_of_kernels(monkeypatch):
    def supports():
        return [cells.cell("gfx906", name, "awq").support for name in ("Qwen3-8B", "Qwen3-30B-A3B")]

    assert supports() == ["tuned", "tuned"]
    monkeypatch.setattr(choice, "INTEGERS", choice.Tuned("", lambda gpu: False))
    assert supports() == ["stock", "stock"]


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
        ("Qwen3-235B-A22B-Instruct-2507", ["qwen3-moe"]),
        ("unsloth/Qwen3-32B-GGUF:Q4_K_M", ["qwen3"]),
        ("meta-llama/Meta-Llama-3.3-70B-Instruct/", ["llama3"]),
        ("Qwen3.8-27B", ["qwen3-5"]),
        ("Qwen/Qwen3.8-Flash-Next-FP8", ["qwen3-8-flash-next"]),
        ("google/gemma-4-E4B-it", ["gemma4"]),
    ],
)
def test_a_family_is_found_as_people_type_it(name, keys):
    assert [each["key"] for each in json.loads(command("--json", *name.split()).stdout)["families"]] == keys


def test_every_name_in_the_table_finds_its_own_family_alone():
    for key, family in models.table().items():
        for name in (key, family.name, *family.model_types, *family.other_names, *family.models):
            assert list(names.search(name)) == [key], name


@pytest.mark.parametrize(
    "name",
    [
        *("Llama-4-Scout", "Llama-3.2-11B-Vision", "Qwen3-Next-80B-A3B", "Qwen3.7-27B", "Qwen3-Omni-30B-A3B"),
        *(
            "Qwen3-VL-30B-A3B",
            "gemma-3n-E4B",
            "Gemma-2-9B",
            "Mistral-Small-3.2-24B",
            "DeepSeek-V3",
            "GLM-4.7-358B",
        ),
        *("GLM-4.7", "DeepSeek-R1-Distill-Qwen-7B", "Qwen-7B", "7B"),
    ],
)
def test_no_family_answers_for_another(name):
    assert names.search(name) == {}


def test_the_command_shows_each_cell_and_the_reasons():
    text = command("--targets", "GFX950, gfx906", "DeepSeek V4").stdout
    assert re.search(r"FP8 by block +refused +stock", text) and "why: No MXFP4 MoE backend" in text
    [family] = json.loads(command("--targets=gfx906", "--json", "gpt-oss").stdout)["families"]
    assert [each["support"] for each in family["cells"]] == ["tuned", "tuned", "tuned"]
    assert family["cells"][1]["evidence"] == {"trial": "vllm-gfx try --target gfx906 MODEL"}
    [family] = json.loads(command("--targets=gfx906", "--json", "Qwen3-VL").stdout)["families"]
    assert family["cells"][-1]["support"] == "refused" and "AWQ" in family["cells"][-1]["instead"]


@pytest.mark.parametrize(("words", "status"), [(["mock"], 1), (["?"], 1), (["--targets", "gfx1"], 2)])
def test_a_name_that_is_not_known(words, status):
    assert command(*words).exit_code == status
