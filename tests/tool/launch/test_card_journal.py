"""A first start's check that is cut short: by a signal, or by a kernel that stops the whole machine."""

import json
import os
import signal
import time

import pytest

from dev.fake_gpu import mock_host
from tool.launch.test_card_check import BASICS, GEMM, INTEGER, PLAIN, switches
from vllm_gfx.card import result


@pytest.fixture
def cut_short(card, spawn, tmp_path):
    """Starts a server with a worker for each of these parts, and sends it the signal while they run."""

    def run(number, *parts):
        if len(parts) > len(os.sched_getaffinity(0)):
            pytest.skip("there are too few processors for so many workers")
        mock_host.put(card.root / "sys/fs/cgroup/memory.max", len(parts) * 2**31)
        card.does(fails=[[part, None, "stall"] for part in parts])
        (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
        words = "--sysroot", card.root, "--targets=gfx906", "--port=0", "--skip-model-check"
        server, begun = spawn(*words, TMPDIR=str(scratch)), set()
        while begun != {*parts}:
            assert server.poll() is None, server.log.read_text()
            time.sleep(0.05)
            for file in tmp_path.glob("cache/vllm-gfx/cards/journal-*"):
                begun = {each["part"] for each in json.loads(file.read_text())["begun"]}
        server.send_signal(number)
        status = server.wait(300)
        card.does()
        card.tasks()
        return status

    return run


def run_without(card, variable):
    return [part for task in card.tasks() if variable not in task["env"] for part in task["parts"]]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, -signal.SIGTERM)])
def test_an_interruption_blames_nothing_and_keeps_what_has_passed(card, cut_short, tmp_path, number, status):
    assert cut_short(number, INTEGER) == status and not any((tmp_path / "scratch").iterdir())
    [kept] = map(result.read, tmp_path.glob("cache/vllm-gfx/cards/check-*.json"))
    assert (kept.outcomes[PLAIN], kept.outcomes[INTEGER]) == ("passed", "busy")
    card.boot()
    assert card.serve().ids("warning") == []


def test_a_kill_blames_nothing_in_the_same_boot(card, cut_short):
    cut_short(signal.SIGKILL, INTEGER)
    assert card.serve().ids("warning") == []
    card.boot()
    assert card.serve().ids("warning") == []


def test_a_kernel_that_stopped_the_machine_stays_off_until_the_user_checks_again(card, cut_short):
    cut_short(signal.SIGKILL, PLAIN)
    card.boot()
    assert PLAIN in card("doctor").finding("card-stopped")["message"]
    assert card.serve("--dry-run").status == 0
    for flags in ([], ["--fast"]):
        assert switches(done := card.serve(*flags)) == {GEMM: "1"} and run_without(card, GEMM) == []
    assert "machine or its GPU stopped" in (finding := done.finding("card-kernel-off"))["message"]
    assert card.serve(**{GEMM: "1"}).ids("warning") == []
    card.tasks()
    assert "doctor --check-card" in finding["fix"] and card("doctor", "--check-card").ids("warning") == []
    assert len(card.tasks()) == 1 and switches(card.serve("--fast")) == {}


def test_of_several_parts_one_with_no_other_kernel_is_run_again(card, cut_short):
    cut_short(signal.SIGKILL, BASICS, PLAIN)
    card.boot()
    assert ((done := card.serve()).status, switches(done)) == (0, {GEMM: "1"})


def test_alone_it_refuses_the_models_that_need_it(card, cut_short):
    cut_short(signal.SIGKILL, BASICS)
    card.boot()
    assert card.serve().ids("error") == ["card-cannot-serve"] and BASICS not in run_without(card, "")
