"""scripts/counts step."""

import json

import pytest
import torch
from click.testing import CliRunner

from dev.counts.step import Case, Launch, Step, command, report, roofline
from dev.counts.step.tally import Tally
from dev.setup.workspace import ROOT, run


def test_totals_count_each_launch_as_often_as_the_model_makes_it():
    launches = [
        Launch("a", "4", 9, 100, 4, "memory", 8e6, 1, ""),
        Launch("b", "runner", 1, 100, 4, "lds", 0, None, ""),
    ]
    found = report.as_json(Step(Case(streams=2, drafts=2), launches))
    assert list(found.values()) == [10, 72, 1, 5000, {"memory": 0.86, "lds": 0.1, "gaps": 0.04}]


def test_the_hosts_operators_launch_nothing_and_its_copies_do():
    tally = Tally("gfx906", {1000, 10})
    tally.sides.has_started, tally.place = True, "runner"
    with tally.sides, tally, tally.step() as found:
        lengths = (torch.arange(4, device="cpu") + 1).cumsum(0)
        lengths.to("cuda").mul(2).view(2, 2)
    assert [each.kernel for each in found] == ["torch's clone", "torch's mul"]


def test_a_product_that_is_not_run_is_bound_by_memory_and_then_by_arithmetic():
    def bound(tokens):
        x, weight, out = (torch.empty(each).half() for each in ((tokens, 1024), (1024, 1024), (tokens, 1024)))
        parts = roofline.bounds("gfx906", "mm", {"self": x, "mat2": weight}, out).parts
        return max(parts, key=parts.get)

    assert (bound(1), bound(512)) == ("memory", "vector")


def test_drafts_need_a_head():
    result = CliRunner().invoke(command.command, ["--model", "GPT-OSS-20b", "--drafts", "2"])
    assert result.exit_code == 2 and "no MTP head" in result.output


@pytest.mark.slow
def test_a_dense_step_reads_each_weight_once():
    """The 27B has 24.3 billion weights of 4.16 bits in its layers, and a head of 2,543 MB."""
    found = json.loads(run(ROOT / "scripts/counts", "step", "--json", "--model", "Qwen3.5-27B"))
    assert found["megabytes"] == pytest.approx(24.3e3 * 4.16 / 8 + 2543, rel=0.04)
    assert 6 * 64 < found["launches"] < 12 * 64
    assert 1 < found["estimated_ms"] / (found["megabytes"] / 850) < 1.3
