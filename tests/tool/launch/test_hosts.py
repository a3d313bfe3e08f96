"""Which GPUs are found and chosen. Every host is a mock, but for the two captures at the end."""

import errno
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import (
    GIB,
    MI50,
    MI300_PARTITION,
    NODES,
    RAPHAEL,
    RX_580,
    RX_5700,
    RX_6700,
    RX_7900,
    RX_9070,
    STRIX_HALO,
    Card,
    put,
)
from dev.setup.workspace import ROOT

CAPTURES = Path(os.environ.get("KFD_CAPTURES", ROOT.parent / "shared/data/kfd-captures.tar.gz"))


def test_one_mi50(host, serve, doctor):
    root = host(MI50)
    plan = serve(root, "gfx906")
    expected = {"node": 1, "index": 0, "target": "gfx906", "memory_bytes": 32 * GIB, "integrated": False}
    assert plan.status == 0 and plan["gpus"][0].items() >= expected.items()
    assert plan["argv"][:3] == ["vllm", "serve", "Qwen/Qwen3-0.6B"] and plan.value("--host") == "127.0.0.1"
    expected = {"HIP_VISIBLE_DEVICES": "0", "TORCH_BLAS_PREFER_HIPBLASLT": "0", "VLLM_ROCM_USE_AITER": "0"}
    assert plan["env"].items() >= expected.items()
    assert doctor(root, "gfx906")["findings"] == []


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ("", 1),
        ("-tp 2", 2),
        ("-tp 2 -pp 2", 4),
        ("-dp 3", 3),
        ("-dp 8 -dpl 2 -tp 2", 4),
        ("-pcp 2 -dcp 2", 2),
    ],
)
def test_four_mi50s_give_what_the_sizes_need(host, serve, sizes, count):
    assert serve(host(*[MI50] * 4), "gfx906", *sizes.split()).indices == list(range(count))


def test_too_few(host, serve):
    plan = serve(host(*[MI50] * 4), "gfx906", "-tp", "4", HIP_VISIBLE_DEVICES="0,1")
    assert plan.status == 1 and "HIP_VISIBLE_DEVICES hides" in plan.finding("too-few-gpus")["message"]


@pytest.mark.parametrize("targets", ["gfx906", "gfx906,gfx1030"])
def test_an_mi50_beats_an_igpu_with_more_memory(host, serve, targets):
    plan = serve(host(RAPHAEL, MI50), targets)
    assert plan.indices == [1] and not plan.ids("warning")
    assert not [name for name in plan["env"] if name.startswith("HSA_OVERRIDE")]


def test_two_different_cards_are_never_mixed(host, serve):
    root = host(RX_7900, MI50)
    assert serve(root, "gfx906,gfx1100").indices == [1]
    assert serve(root, "gfx1100").indices == [0]
    assert serve(root, "gfx906,gfx1100", "-tp", "2").ids("error") == ["too-few-gpus"]
    assert serve(host(RX_7900, MI50, RX_7900), "gfx906,gfx1100", "-tp", "2").indices == [0, 2]


def test_device_ids_are_renumbered_where_the_engine_would_see_another_kind(host, serve):
    plan = serve(host(RX_7900, MI50, MI50), "gfx906,gfx1100", "m", "-tp", "2", "--device-ids", "2,1")
    assert plan["env"]["HIP_VISIBLE_DEVICES"] == "2,1"
    assert " --device-ids 2,1 --max-model-len auto --device-ids 0,1" in " ".join(plan["argv"])


def test_device_ids_count_among_the_visible(host, serve):
    root = host(RX_7900, MI50, MI50, MI50)
    plan = serve(root, "gfx906", "-tp", "2", "--device-ids", "0,2", ROCR_VISIBLE_DEVICES="3,2,1")
    assert plan.indices == [3, 1] and plan["env"]["HIP_VISIBLE_DEVICES"] == "3,2,1"
    assert serve(root, "gfx906,gfx1100", "-tp", "2", "--device-ids", "0,1").ids("error") == ["device-ids"]
    assert serve(root, "gfx906", "--device-ids", "4").ids("error") == ["device-ids"]


def test_every_gpu_that_device_ids_leave_visible_is_overridden(host, serve):
    env = serve(host(Card(110001), Card(110001)), "gfx1100", "--device-ids", "1")["env"]
    assert env["HIP_VISIBLE_DEVICES"] == "0,1"
    assert env["HSA_OVERRIDE_GFX_VERSION_1"] == env["HSA_OVERRIDE_GFX_VERSION_2"] == "11.0.0"


@pytest.mark.parametrize("name", ["HIP", "CUDA", "ROCR"])
def test_an_empty_mask_hides_every_gpu(host, serve, name):
    plan = serve(host(MI50), "gfx906", **{f"{name}_VISIBLE_DEVICES": ""})
    assert plan.status == 1 and "An empty mask" in plan.finding("mask-hides-all")["message"]


def test_a_chip_that_the_runtime_drops_takes_no_number(host, serve):
    plan = serve(host(Card(110700), MI50), "gfx906")
    assert (plan.indices, plan["env"]["HIP_VISIBLE_DEVICES"]) == ([1], "0")
    assert serve(host(Card(110700)), "gfx906").ids("error") == ["target-unsupported"]


def test_a_polaris_card_stops_the_mi50_beside_it(host, serve):
    plan = serve(host(RX_580, MI50), "gfx906", ROCR_VISIBLE_DEVICES="1")
    assert plan.status == 1 and plan.finding("old-doorbell")["fix"].endswith(
        "kfd --device /dev/dri/renderD129"
    )


def test_64_partitions_are_in_numeric_order(host, serve, doctor):
    root = host(*[MI300_PARTITION] * 64, cpus=2)
    assert [gpu["node"] for gpu in doctor(root, "gfx942")["gpus"]] == list(range(2, 66))
    assert serve(root, "gfx942", "-tp", "8", "-dp", "8").indices == list(range(64))
    assert serve(root, "gfx942", ROCR_VISIBLE_DEVICES="GPU-0000000000000300").status == 1


@pytest.mark.parametrize(
    ("kernel", "is_old"), [("6.14.0-33-generic", True), ("6.18.3", True), ("6.18.10", False)]
)
def test_strix_halo(host, doctor, kernel, is_old):
    report = doctor(host(STRIX_HALO, kernel=kernel), "gfx1151")
    assert report["gpus"][0]["integrated"] and report["gpus"][0]["memory_bytes"] == 62 * GIB
    assert ("strix-halo-kernel" in report.ids("warning")) == is_old
    assert "ttm.pages_limit=" in report.finding("strix-halo-memory")["fix"]


def test_strix_halo_with_a_generous_split(host, doctor):
    assert doctor(host(Card(110501, 0.5, 110)), "gfx1151").ids("warning") == []


@pytest.mark.parametrize(
    ("card", "fix"), [(RX_7900, "serve-gfx1100"), (RX_6700, "serve-gfx1030"), (RX_5700, "serve-cpu")]
)
def test_a_target_that_the_build_lacks(host, doctor, card, fix):
    report = doctor(host(card), "gfx906")
    assert report.status == 1 and report["findings"][0]["fix"] == f"nix run .#{fix}"


@pytest.mark.parametrize("targets", ["gfx906", "cpu,gfx906"])
def test_no_gpu_never_falls_back(host, serve, tmp_path, targets):
    for root, name in ((host(), "no-gpu"), (tmp_path, "no-driver")):
        plan = serve(root, targets)
        assert plan.status == 1 and "serve-cpu" in plan.finding(name)["message"]


def test_gfx12_changes_the_protocol_only_for_several_gpus(host, serve):
    root = host(RX_9070, RX_9070)
    assert "NCCL_PROTO" not in serve(root, "gfx1201")["env"]
    assert serve(root, "gfx1201", "-tp", "2")["env"]["NCCL_PROTO"] == "Simple"
    assert "NCCL_PROTO" not in serve(root, "gfx1201", "-tp", "2", NCCL_PROTO="LL")["env"]


def test_the_users_variable_wins_with_a_warning(host, serve):
    plan = serve(host(RX_7900), "gfx1100", VLLM_ROCM_USE_AITER="1")
    assert plan.status == 0 and "VLLM_ROCM_USE_AITER" not in plan["env"]
    assert plan.ids("warning") == ["variable-risky"]


def refuse(monkeypatch, path, number):
    """Root may open anything, so the kernel's refusal is played here."""
    access, open_file = os.access, os.open

    def opening(file, *rest, **named):
        if file == path:
            raise OSError(number, os.strerror(number))
        return open_file(file, *rest, **named)

    monkeypatch.setattr(
        os, "access", lambda file, *rest, **named: file != path and access(file, *rest, **named)
    )
    monkeypatch.setattr(os, "open", opening)


@pytest.mark.parametrize(("device", "name"), [("kfd", "kfd-access"), ("dri/renderD128", "render-access")])
def test_no_access_names_the_group(host, doctor, monkeypatch, device, name):
    root = host(MI50)
    path, group = root / "dev" / device, os.getgid() or 4242
    os.chown(path, -1, group)
    path.chmod(0o660)
    put(root / "etc/group", f"root:x:0:\ngpu-users:x:{group}:")
    refuse(monkeypatch, path, errno.EACCES)
    report = doctor(root, "gfx906")
    assert report.status == 1 and 'sudo usermod -aG gpu-users "$USER"' in report.finding(name)["fix"]


def test_a_container_without_kfd(host, doctor):
    root = host(MI50)
    (root / "dev/kfd").unlink()
    assert "--device /dev/kfd" in doctor(root, "gfx906").finding("kfd-access")["fix"]


@pytest.mark.parametrize("how", ["render node missing", "render node denied", "properties denied"])
def test_a_denied_node_shifts_the_numbers(host, serve, monkeypatch, how):
    root, read_text = host(MI50, RX_6700, MI50), Path.read_text

    def reading(path, **named):
        if path.parent == root / NODES / "1":
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return read_text(path, **named)

    if how == "render node missing":
        (root / "dev/dri/renderD128").unlink()
    elif how == "render node denied":
        refuse(monkeypatch, root / "dev/dri/renderD128", errno.EPERM)
    else:
        monkeypatch.setattr(Path, "read_text", reading)
    plan = serve(root, "gfx1030")
    assert (plan["gpus"][0]["node"], plan["env"]["HIP_VISIBLE_DEVICES"]) == (2, "0")
    assert plan["env"]["HSA_OVERRIDE_GFX_VERSION_1"] == "10.3.0" and "nodes-denied" in plan.ids("warning")


@pytest.mark.parametrize("damage", ["missing", "empty", "unreadable", "noise"])
def test_no_damaged_file_gives_a_traceback(host, run, serve, damage):
    root = host(STRIX_HALO, MI50)
    files = [path for path in root.rglob("*") if path.is_file()]
    for path in files:
        content = path.read_bytes()
        path.unlink()
        if damage == "unreadable":
            path.mkdir()
        elif damage != "missing":
            path.write_bytes(b"" if damage == "empty" else b"\xff\x00 simd_count x\n-1\n\xc2\xb2")
        assert run("doctor", "--sysroot", root, "--targets", "gfx906,gfx1151").status in (0, 1)
        plan = serve(root, "gfx906,gfx1151")
        assert plan["gpus"] and (plan.status == 0 or path.is_relative_to(root / "dev")), path
        if path == root / NODES / "2/properties":
            assert "node-unreadable" in plan.ids("warning")
        if path.is_dir():
            path.rmdir()
        path.write_bytes(content)


def test_memory_falls_back_to_drm_and_then_is_unknown(host, doctor):
    root = host(MI50)
    shutil.rmtree(root / NODES / "1/mem_banks")
    assert doctor(root, "gfx906")["gpus"][0]["memory_bytes"] == 32 * GIB
    shutil.rmtree(root / "sys/class/drm")
    assert doctor(root, "gfx906")["gpus"][0]["memory_bytes"] is None


@pytest.mark.parametrize(("device", "target", "status"), [(0x66A1, "gfx906", 0), (0x1234, "unknown", 1)])
def test_an_old_kernel_gives_only_the_device_id(host, doctor, device, target, status):
    root = host(MI50)
    put(root / NODES / "1/properties", f"simd_count 240\ndevice_id {device}\ndrm_render_minor 128")
    report = doctor(root, "gfx906")
    assert (report["gpus"][0]["target"], report.status) == (target, status)


@pytest.fixture
def captures(tmp_path):
    """Real trees, from the test data of ROCm/k8s-device-plugin (Apache-2.0)."""
    if not CAPTURES.is_file():
        pytest.skip("the real KFD trees are not part of this repository; KFD_CAPTURES names their archive")
    with tarfile.open(CAPTURES) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_real_mi210s(captures, serve):
    plan = serve(captures / "mi210-x8", "gfx90a", "-tp", "8")
    assert plan.status == 0
    assert [(gpu["node"], gpu["target"]) for gpu in plan["gpus"]] == [(n, "gfx90a") for n in range(2, 10)]


def test_real_old_kernel(captures, doctor):
    report = doctor(captures / "old-kernel", "gfx906")
    assert [(gpu["target"], gpu["memory_bytes"]) for gpu in report["gpus"]] == [("gfx900", 17163091968)] * 2
    assert report.ids("error") == ["target-unsupported"]


@pytest.mark.parametrize(("features", "expected"), [("sse4_2 avx", ["no-avx2"]), ("avx avx2 fma", [])])
def test_an_old_cpu(host, doctor, features, expected):
    root = host(MI50)
    (root / "proc/cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {features}\n")
    assert doctor(root, "gfx906").ids("warning") == expected
