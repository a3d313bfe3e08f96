"""The first start's check, with a mock worker. tests/card/test_first_start.py runs the real one."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from dev.fake_gpu import mock_host
from vllm_gfx.card import identity, runner

PLAIN, INTEGER, EXPERTS = "16-bit linear layers", "integer linear layers", "integer experts"
BASICS = "matrix products, norms and activations"
GEMM, INT4 = "VLLM_GFX_STOCK_GEMM", "VLLM_GFX_STOCK_INT4"
DENSE = {"model_type": "qwen3", "head_dim": 128}
AWQ = DENSE | {"quantization_config": {"quant_method": "awq"}}


def switches(done):
    return {name: value for name, value in done["env"].items() if "STOCK" in name or "DISABLED" in name}


def test_a_sound_card_is_checked_once(card):
    first = card.serve()
    assert (first.status, switches(first), first.ids("warning")) == (0, {}, [])
    assert f"check  {INTEGER}: passed" in first.text
    checked = [part for task in card.tasks() for part in task["parts"]]
    assert INTEGER in checked and len(checked) == len(set(checked))
    assert "check " not in card.serve().text and card.tasks() == []


@pytest.mark.parametrize(
    ("how", "words"),
    [("wrong", "gave a wrong result"), ("fault", "faulted"), ("hang", "hung"), ("error", "raised an error")],
)
def test_a_kernel_that_fails_is_off_at_every_start(card, how, words):
    card.does(fails=[[PLAIN, f"{GEMM}=1", how]])
    card.serve()
    card.tasks()
    for done in (card.serve(), card.serve("--dry-run"), card("doctor")):
        finding = done.finding("card-kernel-off")
        assert done.status == 0 and f"{PLAIN} {words}" in finding["message"]
    done = card.serve()
    assert switches(done) == {GEMM: "1"} and card.tasks() == []
    report = Path(done.finding("card-kernel-off")["fix"].rpartition(": ")[2]).read_text()
    assert f"| {PLAIN} | the default | {words} |" in report


def test_a_part_that_fails_only_through_another_keeps_its_kernel(card):
    card.does(fails=[[PLAIN, f"{GEMM}=1", "wrong"], [EXPERTS, f"{GEMM}=1", "wrong"]])
    assert switches(done := card.serve()) == {GEMM: "1"} and done.ids("warning") == ["card-kernel-off"]


def test_the_parts_that_share_a_switch_are_checked_under_it(card):
    card.does(fails=[[INTEGER, f"{INT4}=1", "wrong"]])
    card.serve()
    assert any(EXPERTS in task["parts"] and INT4 in task["env"] for task in card.tasks())


def test_a_kernel_that_the_user_has_disabled_stays_so(card):
    card.does(fails=[["attention", "VLLM_DISABLED_KERNELS=TRITON_ATTN", "wrong"]])
    done = card.serve(VLLM_DISABLED_KERNELS="Mine")
    assert switches(done) == {"VLLM_DISABLED_KERNELS": "Mine,TRITON_ATTN"}


def test_with_no_path_only_a_model_that_needs_the_kernel_is_refused(card, folder):
    card.does(fails=[[INTEGER, None, "wrong"]])
    plain, quantised = card.serve(folder(DENSE)), card.serve(folder(AWQ))
    assert (plain.status, plain.ids("warning"), switches(plain)) == (0, ["card-kernel-failed"], {})
    assert (quantised.status, quantised.ids("error")) == (1, ["card-cannot-serve"])
    assert card.serve(folder(AWQ), "--skip-card-check").status == 0


def test_a_card_with_no_working_bfloat16_still_serves_in_float16(card, folder):
    card.does(fails=[["emulated bfloat16", None, "wrong"]])
    statuses = [card.serve(folder(DENSE), *flags).status for flags in ([], ["--dtype=bfloat16"])]
    assert [*statuses, card.serve(folder({"model_type": "gemma3"})).status] == [0, 1, 1]


def test_an_error_on_every_path_refuses_nothing(card):
    card.does(fails=[[PLAIN, None, "error"]])
    assert ((done := card.serve()).status, done.ids("warning")) == (0, ["card-check-error"])


@pytest.mark.parametrize(
    "trouble",
    [
        {"at first": "fault"},
        {"fails": [[PLAIN, None, "full"]]},
        {"fails": [[PLAIN, None, "error"]], "detail": "torch.OutOfMemoryError"},
        {"fails": [[PLAIN, f"{GEMM}=1", "error"]], "detail": "OSError: [Errno 30] Read-only file system"},
    ],
    ids=["out of reach", "full", "full, in Python", "no cache for Triton"],
)
def test_a_gpu_that_was_full_is_not_recorded_as_faulty(card, trouble):
    card.does(**trouble)
    assert ((done := card.serve()).status, done.ids("warning"), switches(done)) == (
        0,
        ["card-not-checked"],
        {},
    )
    card.does()
    card.tasks()
    assert card.serve().ids("warning") == [] and any(PLAIN in task["parts"] for task in card.tasks())


def test_a_part_that_finds_no_room_does_not_keep_the_others_from_their_cures(card):
    card.does(fails=[[PLAIN, None, "full"], [INTEGER, f"{INT4}=1", "wrong"]])
    assert switches(card.serve()) == {INT4: "1"}


def test_a_warning_in_the_log_does_not_excuse_a_fault(card):
    card.does(fails=[[PLAIN, f"{GEMM}=1", "fault"]], log="warning: Resource temporarily unavailable")
    assert switches(card.serve()) == {GEMM: "1"}


def test_a_wrong_result_beside_a_fault_is_run_again(card):
    card.does(fails=[[PLAIN, f"{GEMM}=1", "fault"], [BASICS, None, "wrong"]])
    card.serve()
    assert any(task["parts"] == [BASICS] and GEMM not in task["env"] for task in card.tasks())


def test_the_check_waits_for_a_gpu_that_is_being_reset(card):
    card.does(fails=[[PLAIN, f"{GEMM}=1", "hang"]], resets=3)
    assert switches(done := card.serve()) == {GEMM: "1"} and done.ids("warning") == ["card-kernel-off"]


def test_a_hang_from_which_the_gpu_never_returns_counts_after_the_next_boot(card, monkeypatch):
    monkeypatch.setattr(runner, "RESET_SECONDS", 0)
    monkeypatch.setattr(runner, "MOST_WORKERS", 1)
    card.does(fails=[[PLAIN, f"{GEMM}=1", "hang"]], resets=99)
    for done in (card.serve(), card.serve()):
        assert "No HIP GPUs are available" in done.finding("card-not-checked")["message"]
    card.boot()
    assert switches(card.serve()) == {GEMM: "1"}


def test_with_no_room_for_its_scratch_files_it_serves_unchecked(card, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert ((done := card.serve()).status, done.ids("warning")) == (0, ["card-not-checked"])


def test_the_workers_fit_in_a_containers_memory(card, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(runner, "MOST_WORKERS", 6)
    mock_host.put(card.root / "proc/self/cgroup", "0::/pod/server")
    mock_host.put(card.root / "sys/fs/cgroup/pod/server/memory.max", "max")
    mock_host.put(card.root / "sys/fs/cgroup/pod/memory.max", 5 * 2**30)
    card.serve()
    assert len(card.tasks()) == 2


def test_a_hang_on_a_busy_gpu_counts_for_one_start(card):
    mock_host.put(card.root / "sys/class/drm/renderD128/device/gpu_busy_percent", 100)
    card.does(fails=[[PLAIN, f"{GEMM}=1", "hang"]])
    assert switches(card.serve()) == {GEMM: "1"}
    card.does()
    assert switches(card.serve()) == {}


@pytest.mark.parametrize("change", ["driver", "firmware", "build", "variable", "damage"])
def test_a_change_checks_the_card_again(card, manifest, change):
    card.serve()
    card.tasks()
    if change == "driver":
        mock_host.put(card.root / "proc/sys/kernel/osrelease", "6.20.1")
    elif change == "firmware":
        with (card.root / mock_host.NODES / "1/properties").open("a") as file:
            file.write("fw_version 470\n")
    elif change == "build":
        manifest(["gfx906"])
    elif change == "damage":
        for file in card.script.parent.glob("cache/vllm-gfx/cards/*.json"):
            file.write_text(file.read_text().replace("[]", '["LD_PRELOAD=x"]'))
    card.serve(**{GEMM: "1"} if change == "variable" else {})
    assert card.tasks()


def test_each_gpu_is_checked_alone_and_under_its_override(card, host, run):
    root = host(mock_host.RX_6700, replace(mock_host.RX_6700, unique_id=2))
    words = "--sysroot", root, "--targets=gfx1030", "--port=0", "--skip-model-check", "-tp", "2"
    assert run("serve", *words).status == 0
    seen = {
        (task["env"]["HIP_VISIBLE_DEVICES"], name)
        for task in card.tasks()
        for name in task["env"]
        if "HSA_OVERRIDE" in name
    }
    assert seen == {("0", "HSA_OVERRIDE_GFX_VERSION_1"), ("1", "HSA_OVERRIDE_GFX_VERSION_2")}


def test_two_servers_that_start_together_check_once(card, spawn):
    card.does(seconds=1)
    servers = [
        spawn("--sysroot", card.root, "--targets=gfx906", "--port=0", "--skip-model-check") for _ in "ab"
    ]
    assert [each.wait(300) for each in servers] == [0, 0]
    assert [part for task in card.tasks() for part in task["parts"]].count(PLAIN) == 1


def test_a_dry_run_and_the_flag_run_nothing(card):
    assert "card-not-checked" in card.serve("--dry-run").ids("info")
    assert card.serve("--skip-card-check").status == 0 and card.tasks() == []


def test_doctor_shows_what_a_service_found_and_can_check_anew(card, tmp_path):
    assert card("doctor")["cards"] == [{"gpu": 0, "checks": [], "tuned_choices": 0}]
    (card.root / identity.SHARED).mkdir(parents=True)
    card.does(fails=[[PLAIN, f"{GEMM}=1", "wrong"]])
    card.serve("--fast", XDG_CACHE_HOME=str(tmp_path / "the service's"))
    [found] = card("doctor")["cards"][0]["checks"]
    assert (found["ok"], list(found["off"])) == (False, [f"{GEMM}=1"])
    card.does()
    assert card("doctor", "--check-card")["cards"][0]["checks"][0]["ok"]


def test_after_a_new_check_a_server_of_another_build_checks_again(card):
    card.does(fails=[[PLAIN, f"{GEMM}=1", "wrong"]])
    card.serve("--fast")
    card.does(**{"at first": "full"})
    card("doctor", "--check-card")
    assert switches(card.serve("--fast")) == {GEMM: "1"}
    card.does()
    card("doctor", "--check-card", _VLLM_GFX_ENGINE="another")
    assert switches(card.serve("--fast")) == {}


def test_doctor_says_when_it_has_no_engine_to_check_with(card):
    assert card("doctor", "--check-card", _VLLM_GFX_CARD="").ids("warning") == ["card-not-checked"]


def test_the_report_names_nobody(card, monkeypatch):
    monkeypatch.setenv("LOGNAME", "adalovelace")
    card.does(
        fails=[[PLAIN, None, "error"]], detail="in /tmp/triton_adalovelace/a.py with hf_abcdefghijklmnopq"
    )
    card.serve()
    [report] = card.script.parent.glob("cache/vllm-gfx/cards/*.md")
    for text in (report.read_text(), json.dumps(card("doctor")["cards"])):
        assert "a.py" in text and "lovelace" not in text and "hf_abc" not in text


def test_a_result_that_cannot_be_kept_is_still_used(card, tmp_path):
    (tmp_path / "cache").write_text("a file")
    card.does(fails=[[PLAIN, f"{GEMM}=1", "wrong"]])
    assert switches(done := card.serve()) == {GEMM: "1"} and "card-check-not-kept" in done.ids("warning")
