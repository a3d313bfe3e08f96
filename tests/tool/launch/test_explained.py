"""`explain` reads the circumstances from what `doctor` and the launcher really print."""

from dataclasses import replace

import pytest

from dev.fake_gpu.mock_host import RX_6700, RX_7900, STRIX_HALO


@pytest.mark.parametrize(
    ("card", "kernel", "env", "first", "never"),
    [
        (STRIX_HALO, "6.17.9", {}, "strix-halo-kernel", "OVERRIDE"),
        (STRIX_HALO, "6.19.3", {}, "strix-halo-firmware", "Boot Linux"),
        (RX_7900, "6.17.9", {}, "gpu-fault", "Strix Halo"),
        (RX_6700, "6.19.3", {}, "gpu-fault", "OVERRIDE"),
        (STRIX_HALO, "6.19.3", {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "unsafe-override", "Boot Linux"),
    ],
)
def test_a_fault_after_a_plan(host, run, tmp_path, card, kernel, env, first, never):
    scope = "--sysroot", host(card, kernel=kernel), "--targets", "gfx1030,gfx1100,gfx1151"
    printed = run("doctor", *scope, **env).text + run("serve", "--dry-run", *scope, "a/b", **env).text
    (tmp_path / "log").write_text(printed + "Memory access fault by GPU node-1")
    report = run("explain", "--json", tmp_path / "log")
    assert report.ids("error") == [first]
    assert never not in report.text


def test_a_plans_warnings_are_circumstances_and_no_failure(host, run, tmp_path):
    scope = "--sysroot", host(*[replace(RX_7900, has_atomics=False)] * 2), "--targets", "gfx1100"
    env = {"PYTORCH_ALLOC_CONF": "expandable_segments:True", "HSA_ENABLE_IPC_MODE_LEGACY": "1"}
    plan = run("serve", "--dry-run", *scope, "a/b", "-tp", "2", **env).text
    (tmp_path / "log").write_text(plan)
    assert plan.count("warning: ") == 3 and run("explain", "--json", tmp_path / "log")["findings"] == []
    (tmp_path / "log").write_text(plan + "hipErrorIllegalState")
    assert "atomics" in run("explain", "--json", tmp_path / "log").ids("error")[0]
