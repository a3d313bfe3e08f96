"""A GPU that should have our kernels does not start without them."""

import importlib
import pkgutil

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx_kernels import extension

LOAD = extension.load_for


def start():
    extension.load_for = LOAD  # The fake GPU has put it aside.
    importlib.import_module("vllm._custom_ops")


def test_a_start_with_no_extension_fails_and_says_so():
    with pytest.raises(rocm_platform.ChildFailed, match="kernels for gfx906 are missing"):
        rocm_platform.run(source.patched(["gfx906"]), "gfx906", start)


@pytest.fixture
def built_for(tmp_path, monkeypatch):
    monkeypatch.setattr(extension, "LIBRARY", tmp_path / "extension.so")
    monkeypatch.setattr(extension, "BUILT_FOR", tmp_path / "extension.targets")
    return extension.BUILT_FOR


def test_an_extension_for_another_gpu_or_a_broken_one_is_named(built_for):
    built_for.write_text("gfx1030 gfx1151")
    with pytest.raises(RuntimeError, match=r"built for gfx1030, gfx1151\..*serve-gfx906"):
        LOAD("gfx906:sramecc+:xnack-")
    with pytest.raises(RuntimeError, match=r"gfx1030 are missing: .*extension\.so"):
        LOAD("gfx1031")


@pytest.mark.parametrize("gpu", ["gfx942", "gfx950", "gfx1250"])
def test_a_gpu_that_uses_none_needs_none(gpu, built_for):
    assert LOAD(gpu) is None


def test_python_does_not_take_the_library_for_a_module(tmp_path):
    """It would hide one of the same name, and fail to import."""
    (tmp_path / extension.LIBRARY.name).touch()
    assert not list(pkgutil.iter_modules([str(tmp_path)]))
