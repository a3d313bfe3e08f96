"""Which GPU vLLM takes itself to be on, under masks and overrides, with and without amdsmi."""

import pytest

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.rocm_platform import Host
from dev.setup import source
from vllm_gfx.trial.fake_gpu import device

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


@pytest.mark.parametrize("kfd_is_there", [True, False], ids=["KFD", "torch alone"])
@pytest.mark.parametrize("env", [{ROCR: "1"}, {HIP: "1,0"}, {ROCR: "2,1", CUDA: "1"}], ids=str)
def test_the_architecture_is_that_of_the_first_visible_gpu(env, kfd_is_there):
    seen = found(Host(GPUS, current=0 if kfd_is_there else 1, kfd=kfd_is_there), env)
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
        "memory": device.MEMORY_BYTES,
        "count": [2, 2],
    }


def test_a_machine_with_no_gpu_is_not_rocm():
    assert found(Host(())) is None


def test_without_the_patch_masks_are_ignored():
    assert found(Host(GPUS, current=1), {ROCR: "1"}, ["visible-gpu"])["arch"] == "gfx1103"
