"""The CPU extension that scripts/serve compiles."""

import json
import shutil
from pathlib import Path

import pytest

from dev.setup import cpu_extension, engine
from dev.setup.workspace import Failure, run


@pytest.fixture(scope="module")
def found():
    return json.loads(
        run(engine.engine() / "bin/python", Path(__file__).with_name("like_amx.py")).splitlines()[-1]
    )


def test_a_processor_with_amx_runs_the_avx2_kernels(found):
    assert (found["attention"], found["standalone"]) == ("vec", True)
    assert {"_C::cpu_attention_with_kv_cache", "_C::post_update_cpu"} <= set(found["operators"])


def test_matrix_products_are_left_to_torch(found):
    assert found["product"]
    assert [name for name in found["operators"] if "onednn" in name] == []


def test_images_and_sound_can_be_resized(found):
    assert (found["image"], found["sound"]) == ([3, 4, 2], 1600)


def test_only_a_change_to_compiled_sources_compiles_again(tmp_path):
    keys = []
    for name in ("csrc/a.cpp", "vllm/a.py", "csrc/cpu/b.hpp", "cmake/c.cmake"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("changed")
        keys.append(cpu_extension.key(tmp_path))
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_with_no_compiler_the_message_says_what_to_install(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(Failure, match=r"needs a C\+\+ compiler.*g\+\+"):
        cpu_extension.compiler()
