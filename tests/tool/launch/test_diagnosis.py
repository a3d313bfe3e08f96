"""What `doctor` and a plan see in a host that cannot work as it is. Every host is a mock."""

import errno
import os
import re
from dataclasses import replace

import pytest

from dev.fake_gpu.mock_host import MI50, MI300_PARTITION, RAPHAEL, RX_7900, RX_9070, Card, put
from dev.setup import source
from tool.launch.test_hosts import refuse
from vllm_gfx.launch import diagnosis
from vllm_gfx.launch import host as hosts

BEHIND_THE_CHIPSET = replace(MI50, has_atomics=False)
NOT_NEEDED = {
    "DEBUG_CLR_DEVICE_ORDERING_EDGE": "it is for the image's own, later ROCm",
    "HIP_FORCE_DEV_KERNARG": "it is CLR's default",
    "KINETO_CONFIG": "it is for profiling",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "vLLM sets it",
    "SAFETENSORS_FAST_GPU": "vLLM reads safetensors on the CPU",
    "TOKENIZERS_PARALLELISM": "it only silences a warning",
    "UCX_ROCM_COPY_SIGPOOL_MAX_ELEMS": "we ship no UCX",
    "UCX_ROCM_IPC_SIGPOOL_MAX_ELEMS": "we ship no UCX",
}
FOR_BUILDING = r".*(PATH|_HOME|_DIR|_ARCH|_VERSION)|SITE_PACKAGES|SDK_DEV|SYSDEPS|DEBIAN_FRONTEND"


def on_the_bus(root, address, device, driver=None):
    put(root / f"sys/bus/pci/devices/{address}/vendor", "0x1002")
    put(root / f"sys/bus/pci/devices/{address}/device", device)
    if driver:
        (root / f"sys/bus/pci/devices/{address}/driver").symlink_to(f"../../drivers/{driver}")


def test_what_vllms_own_image_sets_is_set_or_known_not_to_be_needed(host, serve):
    docker = source.sdist() / "docker"
    runtime = re.search(
        r"^FROM \S+ AS runtime$(.*?)^FROM", (docker / "Dockerfile.rocm").read_text(), re.M | re.S
    )
    text = (docker / "Dockerfile.rocm_base").read_text() + runtime[1]
    theirs = {
        name: value
        for name, value in re.findall(r"^ENV (\w+)=(\S+)", text, re.M)
        if not re.fullmatch(FOR_BUILDING, name)
    }
    ours = serve(host(MI300_PARTITION, MI300_PARTITION), "gfx942", "-tp", "2")["env"]
    assert {name for name, value in theirs.items() if ours.get(name) != value} == NOT_NEEDED.keys()
    assert ours["HSA_NO_SCRATCH_RECLAIM"] == "1"


@pytest.mark.parametrize(
    ("driver", "name"),
    [(None, "card-without-driver"), ("vfio-pci", "card-taken"), ("amdgpu", "card-left-out")],
)
def test_a_card_that_the_runtime_lacks_is_named_and_no_build_is_advised_for_the_igpu(
    host, doctor, driver, name
):
    root = host(RAPHAEL)
    on_the_bus(root, "0000:0b:00.0", "0x66a1", driver)
    on_the_bus(root, "0000:12:00.0", "0x164e", "amdgpu")
    report = doctor(root, "gfx906")
    assert report.ids("error") == [name] and "0b:00.0" in report.finding(name)["message"]
    assert "serve-gfx1030" not in report.text and "12:00.0" not in report.text


def test_one_of_two_cards_has_no_driver(host, doctor):
    root = host(MI50)
    on_the_bus(root, "0000:03:00.0", "0x66a1")
    on_the_bus(root, "0000:0b:00.0", "0x66a1", "amdgpu")
    (finding,) = doctor(root, "gfx906")["findings"]
    assert finding["severity"] == "warning" and "03:00.0" in finding["message"]


def test_the_advice_is_for_the_card_and_for_the_igpu_only_where_it_is_alone(host, doctor):
    fixes = [finding["fix"] for finding in doctor(host(RAPHAEL, RX_7900), "gfx906")["findings"]]
    assert fixes == ["nix run .#serve-gfx1100", ""]
    assert doctor(host(RAPHAEL), "gfx906").finding("target-not-built")["fix"] == "nix run .#serve-gfx1030"


def test_atomics_matter_for_several_gpus_and_a_gpu_with_none_is_taken_last(host, serve, doctor):
    root = host(BEHIND_THE_CHIPSET, MI50, MI50)
    assert doctor(root, "gfx906").ids("warning") == ["no-pcie-atomics"]
    assert serve(root, "gfx906", "-pp", "3").ids("warning") == ["no-pcie-atomics"]
    assert [
        (plan.indices, plan.ids("warning")) for plan in (serve(root, "gfx906", "-tp", n) for n in "12")
    ] == [
        ([0], []),
        ([1, 2], []),
    ]


def test_wsl(doctor, tmp_path):
    put(tmp_path / "wsl/proc/sys/kernel/osrelease", "6.6.80.1-microsoft-standard-WSL2")
    report = doctor(tmp_path / "wsl", "gfx1100")
    assert report.ids("error") == ["wsl"] and "modprobe" not in report.text


@pytest.mark.parametrize(("is_rootless", "advice"), [(True, "keep-groups"), (False, "--group-add $(stat")])
def test_a_container_that_may_not_open_the_gpu(host, doctor, monkeypatch, is_rootless, advice):
    root = host(MI50)
    put(root / "run/.containerenv", "")
    monkeypatch.setattr(hosts, "UNMAPPED_GROUP", os.getgid() if is_rootless else -1)
    refuse(monkeypatch, root / "dev/kfd", errno.EACCES)
    assert advice in doctor(root, "gfx906").finding("kfd-access")["fix"]


@pytest.mark.parametrize(
    ("name", "value", "found"),
    [
        ("HSA_ENABLE_IPC_MODE_LEGACY", "1", "legacy-ipc"),
        ("PYTORCH_ALLOC_CONF", "max_split_size_mb:64, expandable_segments: True", "expandable-segments"),
        ("NCCL_PROTO", "LL", "variable-risky"),
    ],
)
def test_variables_that_break_several_gpus(host, serve, doctor, name, value, found):
    root, env = host(RX_9070, RX_9070), {name: value}
    plan = serve(root, "gfx1201", "-tp", "2", **env)
    assert plan.ids("warning") == doctor(root, "gfx1201", **env).ids("warning") == [found]
    assert ("--disable-custom-all-reduce" in plan["argv"]) == (found == "expandable-segments")
    assert serve(root, "gfx1201", **env).ids("warning") == []


@pytest.mark.parametrize(
    ("count", "advice"),
    [(2, "--tensor-parallel-size 2"), (3, "--pipeline-parallel-size 3, or --tensor-parallel-size 2")],
)
def test_too_few_gpus_get_sizes_that_a_model_can_have(host, serve, count, advice):
    assert (
        serve(host(*[MI50] * count), "gfx906", "-tp", "4")
        .finding("too-few-gpus")["fix"]
        .endswith(f"use {advice}")
    )


def test_strix_halo_is_not_told_to_take_less_memory_than_it_has(host):
    machine = hosts.read(host(Card(110501, 0.5, gtt_gib=120)))
    assert [finding.fix for finding in diagnosis.strix_halo(machine, machine.gpus)] == [""]
