"""arguments.toml against vLLM's own signatures, so that a release cannot add an argument unnoticed."""

import ast
import tomllib
from functools import cache
from pathlib import Path

import pytest

from dev.setup import source
from dev.setup.workspace import ROOT
from vllm_gfx_hardware import targets

TABLE = tomllib.loads(Path(__file__).with_name("arguments.toml").read_text())
VERDICTS = ("applied", "routed", "refused", "unused")


@cache
def module(file):
    return ast.parse(file.read_text())


def definition(root, name):
    file, _, path = name.partition("::")
    node = module(root / file)
    for part in path.split("."):
        (node,) = [each for each in node.body if getattr(each, "name", None) == part]
    return node


def arguments(node):
    if isinstance(node, ast.ClassDef):
        return [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
    return [each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg) and each.arg != "self"]


@pytest.fixture(scope="module")
def vllm():
    return source.patched(list(targets.table())) / "vllm"


@pytest.mark.parametrize("name", TABLE)
def test_every_argument_has_one_verdict(vllm, name):
    listed = [argument for verdict in VERDICTS for argument in TABLE[name].get(verdict, ())]
    assert sorted(listed) == sorted(arguments(definition(vllm, name)))
    assert set(TABLE[name]) <= {*VERDICTS, "shown"}


def test_the_named_tests_exist():
    """By name alone, so that a test may move to another folder."""
    for test in {test for entry in TABLE.values() for test in entry.get("shown", ())}:
        file, _, name = test.partition("::")
        assert any(f"def {name}(" in each.read_text() for each in ROOT.glob(f"tests/**/{file}")), test


def test_a_new_default_backend_needs_a_table(vllm):
    """AITER's backends are off by default, and the last three are for caches that must be asked for."""
    listed = {"ROCM_ATTN", "TRITON_ATTN", "TRITON_MLA", "ROCM_AITER_MLA_SPARSE"}
    aiters = {"ROCM_AITER_FA", "ROCM_AITER_UNIFIED_ATTN", "ROCM_AITER_MLA", "ROCM_AITER_TRITON_MLA"}
    priorities = definition(vllm, "platforms/rocm.py::_get_backend_priorities")
    named = {
        node.attr for node in ast.walk(priorities) if isinstance(node, ast.Attribute) and node.attr.isupper()
    }
    assert named == listed | aiters | {"TURBOQUANT", "ULTRAQUANT", "ROCM_OCTAVE"}
