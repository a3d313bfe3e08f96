import os
from types import SimpleNamespace

import pytest

from vllm_gfx_card import timing
from vllm_gfx_card.timed import gemm
from vllm_gfx_hardware import choice


@pytest.mark.parametrize(
    ("ours", "stock", "verdict"),
    [
        ([11.0, 11.1, 11.2], [10.0, 10.1, 10.2], "slower"),
        ([5.0, 5.1, 9.0], [10.0, 10.1, 10.2], "faster"),
        ([10.25, 10.25, 10.25], [10.0, 10.0, 10.0], "within noise"),
        ([10.0, 15.0, 15.0], [10.0, 10.1, 10.2], "within noise"),
    ],
)
def test_a_side_wins_only_beyond_the_spread_and_the_margin(ours, stock, verdict):
    assert timing.compare(ours, stock) == verdict


@pytest.mark.parametrize(
    ("ours", "stock", "verdict"),
    [(2.0, 1.0, "slower"), (1.0, 2.0, "faster"), ("fault", 1.0, "failed"), (1.0, "fault", "stock failed")],
)
def test_only_the_stock_side_has_the_switch(ours, stock, verdict):
    def take(module, environment):
        return dict.fromkeys(module.CASES, stock if environment.get(gemm.TUNED.switch) == "1" else ours)

    timings = timing.run("gfx906", {gemm.TUNED.switch: "1"}, ["gemm"], take)
    assert {each.case: each.verdict for each in timings} == dict.fromkeys(gemm.CASES, verdict)


def test_a_process_that_dies_keeps_what_it_had_timed(tmp_path, monkeypatch):
    python = tmp_path / "python"
    python.write_text("""#!/bin/sh\necho '["first", 1.5]' > "$4"; echo Memory access fault >&2; exit 134\n""")
    python.chmod(0o755)
    monkeypatch.setattr(timing, "sys", SimpleNamespace(executable=str(python)))
    turn = timing.take_turn(SimpleNamespace(__name__="cases", CASES=["first", "second"]), os.environ)
    assert turn == {"first": 1.5, "second": "the process ended with status 134:\nMemory access fault\n"}


def test_every_switch_is_timed_on_gfx906():
    assert {each.switch for each in choice.OURS} == {
        module.TUNED.switch for module in timing.paths("gfx906").values()
    }
    assert list(timing.paths("gfx942")) == ["tiles"]
