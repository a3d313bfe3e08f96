"""Which GPU vLLM takes itself to be on, under masks and overrides, with and without amdsmi."""

import importlib.util
import os

import pytest

from dev.emulator import rocm_platform
from dev.emulator.rocm_platform import Host
from dev.setup import source
from dev.setup.workspace import ROOT

GPUS = ("gfx1103", "gfx906", "gfx90a")
ROCR, HIP, CUDA = (f"{runtime}_VISIBLE_DEVICES" for runtime in ("ROCR", "HIP", "CUDA"))
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def platform():
    import torch
    from vllm.platforms import current_platform

    if not current_platform.is_rocm():
        return None
    from vllm.platforms import rocm

    torch.cuda._is_compiled = lambda: True
    torch._C._cuda_getDeviceCount = lambda: "HIP was started to count them"
    return {
        "arch": rocm._GCN_ARCH,
        "name": current_platform.get_device_name(),
        "memory": current_platform.get_device_total_memory(),
        "count": [current_platform.device_count(), torch.cuda.device_count()],
    }


def found(host, env=None, without=()):
    return rocm_platform.run(source.patched(["gfx906"], without), host, platform, env=env)


@pytest.fixture
def kfd(tmp_path, monkeypatch):
    """The module that the patch adds, on a machine with GPUS."""
    spec = importlib.util.spec_from_file_location("kfd", ROOT / "pkgs/vllm/files/vllm/platforms/kfd.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    for name in [name for name in os.environ if name.startswith(rocm_platform.HOST_SETTINGS)]:
        monkeypatch.delenv(name)
    rocm_platform.write_topology(GPUS, tmp_path)
    for minor in range(128, 140):
        (tmp_path / f"renderD{minor}").touch()
    module.TOPOLOGY = module.RENDER_NODES = tmp_path
    return module


def visible(kfd):
    return " ".join(gpu.arch for gpu in kfd.visible(kfd.gpus()))


@pytest.mark.parametrize("kfd_is_there", [True, False], ids=["KFD", "amdsmi alone"])
@pytest.mark.parametrize("env", [{ROCR: "1"}, {HIP: "1,0"}, {ROCR: "2,1", CUDA: "1"}], ids=str)
def test_the_architecture_is_that_of_the_first_visible_gpu(env, kfd_is_there):
    seen = found(Host(GPUS, kfd=kfd_is_there), env)
    assert (seen["arch"], seen["name"]) == ("gfx906", "AMD gfx906")


def test_the_architecture_follows_an_override():
    assert found(Host(("gfx1101",)), {OVERRIDE: "11.0.0"})["arch"] == "gfx1100"


def test_a_process_that_is_shown_no_gpu_still_imports():
    assert found(Host(("gfx906",)), {ROCR: ""})["arch"] == "gfx906"


@pytest.mark.parametrize("amdsmi", ["missing", "no handles"])
def test_kfd_serves_where_amdsmi_does_not(amdsmi):
    assert found(Host(GPUS, current=1, amdsmi=amdsmi), {ROCR: "1,2"}) == {
        "arch": "gfx906",
        "name": "AMD gfx906",
        "memory": rocm_platform.MEMORY_BYTES,
        "count": [2, 2],
    }


def test_a_machine_with_no_gpu_is_not_rocm():
    assert found(Host(())) is None


def test_without_the_patch_masks_are_ignored_and_amdsmi_is_needed():
    assert found(Host(GPUS, current=1), {ROCR: "1"}, ["visible-gpu"])["arch"] == "gfx1103"
    assert found(Host(GPUS, amdsmi="no handles"), without=["visible-gpu"]) is None


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "gfx1103 gfx906 gfx90a"),
        ({ROCR: "2, 0"}, "gfx90a gfx1103"),
        ({ROCR: ""}, ""),
        ({ROCR: "1,7,0"}, "gfx906"),
        ({ROCR: "1,1,0"}, "gfx906"),
        ({ROCR: "-1"}, ""),
        ({ROCR: "GPU-000000000000abc1"}, "gfx906"),
        ({ROCR: "GPU-0000"}, ""),
        ({ROCR: "1", HIP: "1"}, ""),
        ({ROCR: "1,2", HIP: "1"}, "gfx90a"),
        ({HIP: "", CUDA: "1"}, "gfx906"),
        ({ROCR: "1", OVERRIDE: "9.0.6"}, "gfx906"),
        ({OVERRIDE: "9.0.10", f"{OVERRIDE}_1": "11.0.2"}, "gfx1102 gfx90a gfx90a"),
        ({ROCR: "1", OVERRIDE: "gfx90a"}, "gfx906"),
    ],
    ids=str,
)
def test_masks_and_overrides(kfd, monkeypatch, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert visible(kfd) == expected


@pytest.mark.parametrize("denied", ["nodes/1/properties", "renderD128"])
def test_a_gpu_that_a_container_denies_is_not_counted(kfd, tmp_path, monkeypatch, denied):
    (tmp_path / denied).unlink()
    monkeypatch.setenv(ROCR, "0")
    assert visible(kfd) == "gfx906"


def test_nodes_are_in_numeric_order(kfd, tmp_path):
    (tmp_path / "nodes/1").rename(tmp_path / "nodes/10")
    assert visible(kfd) == "gfx906 gfx90a gfx1103"
