"""The table of models."""

import subprocess
import sys

from dev.setup.workspace import ROOT
from vllm_gfx import models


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
