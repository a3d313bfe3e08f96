"""The verdicts and the reports, on synthetic results."""

import json
import random
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from vllm_gfx.bench import results
from vllm_gfx.bench.results import Build, Case, Host, Results, Run, Score, Speed
from vllm_gfx.cli import main
from vllm_gfx.compare import noise, verdict

HOST = Host("mock", "6.18", "a CPU", 8, ["gfx906 32 GiB"])
STEADY = (0.999, 1, 1.001)


def case(name="one", ttft=100, decode=50, wobble=STEADY, tokens=1280, runner="V1", score=None, error=None):
    accuracy = score and Score("gsm8k", "exact_match,strict-match", score, 0.007, 1319)
    speeds = [Speed(ttft * each, decode * each, 1280, tokens, 2.5) for each in wobble]
    return Case(
        name, {}, [Run("2026-01-01T00:00:00+00:00", error, runner, each, accuracy) for each in speeds]
    )


def file(*cases, host=HOST):
    return Results(Build("mock serve", None), host, list(cases))


@pytest.fixture
def compare(tmp_path):
    def run(a, b, *flags):
        for name, side in (("a", a), ("b", b)):
            results.save(side if isinstance(side, Results) else file(side), tmp_path / name)
        return CliRunner().invoke(
            main, ["compare", f"{tmp_path}/a", f"{tmp_path}/b", *flags], catch_exceptions=False
        )

    return run


@pytest.mark.parametrize(
    ("chance", "freedom", "tabled"),
    [
        (0.025, 1, 12.706),
        (0.005, 2, 9.925),
        (0.05, 3, 2.353),
        (0.005, 4, 4.604),
        (0.001, 9, 4.297),
        (0.01, 30, 2.457),
    ],
)
def test_students_t_is_as_tabled(chance, freedom, tabled):
    assert noise.t_limit(chance, freedom) == pytest.approx(tabled, abs=1e-3)


@pytest.mark.parametrize(
    ("a", "b", "status", "code", "note"),
    [
        (case(), case(), "same", 0, "No regression."),
        (case(), case(ttft=102), "same", 0, "No regression."),
        (case(), case(ttft=105), "regression", 1, "TTFT is worse"),
        (case(), case(decode=47), "regression", 1, "decode is worse"),
        (case(), case(ttft=50, decode=47), "regression", 1, "TTFT is better"),
        (case(), case(decode=60), "better", 0, "decode is better"),
        (case(), case(ttft=110, wobble=(0.8, 1, 1.25)), "cannot tell", 0, "too noisy"),
        (case(), case(wobble=(0.8, 1, 1.25)), "cannot tell", 0, "too noisy"),
        (case(wobble=[1]), case(ttft=200, wobble=[1]), "cannot tell", 0, "one run a side cannot tell"),
        (case(), case(ttft=200, wobble=[1]), "regression", 1, "TTFT is worse"),
        (case(score=0.928), case(score=0.92), "same", 0, "0.928 ± 0.007 → 0.920 ± 0.007"),
        (case(score=0.928, wobble=[1]), case(score=0.9, wobble=[1]), "regression", 1, "accuracy is worse"),
        (case(score=0.928), case(), "cannot tell", 0, "not of the same task"),
        (case(), case(error="garbage"), "failed", 1, "B failed: garbage"),
        (Case("one", {}, [Run("", "died")]), case(), "no baseline", 0, "A failed: died"),
        (case(), case(wobble=[]), "not run", 1, "B has no run"),
        (case(), file(), "not run", 1, "B has no run"),
        (file(), case(), "no baseline", 0, "A has no run"),
        (case(), case(tokens=900), "same", 0, "token counts (in/out) differ: A 1280/1280, B 1280/900"),
        (case(), replace(case(), settings={"load": 1}), "same", 0, "settings differ in load"),
        (
            case(),
            file(case(), host=replace(HOST, kernel="6.19")),
            "same",
            0,
            "hosts differ: kernel A 6.18, B 6.19",
        ),
    ],
)
def test_the_verdict(compare, a, b, status, code, note):
    result, report = compare(a, b), json.loads(compare(a, b, "--json").stdout)
    assert (result.exit_code, report["ok"], report["cases"][0]["status"]) == (code, not code, status)
    assert note in result.stdout


def test_an_old_results_runner_is_only_in_the_json(compare):
    assert "runner" not in compare(case(), case(runner="V2")).stdout
    assert '"runner": "V2"' in compare(case(), case(runner="V2"), "--json").stdout


def test_the_threshold_can_be_set(compare):
    assert compare(case(), case(ttft=105), "--threshold", "6").exit_code == 0


def alarms(spread, slower, tables):
    """How many tables of five cases fail, if timings vary by `spread` and B's first TTFT is `slower`."""
    chance = random.Random(0)

    def side(factors):
        def run(factor):
            ttft, decode = (chance.lognormvariate(4, spread) for _ in range(2))
            return Run("", speed=Speed(ttft * factor, decode, 1, 1))

        return file(*(Case(str(at), {}, [run(each) for _ in range(3)]) for at, each in enumerate(factors)))

    return sum(bool(verdict.compare(side([1] * 5), side([slower, 1, 1, 1, 1]), 3).bad) for _ in range(tables))


def test_noise_alone_fails_about_one_table_in_a_hundred():
    assert 2 <= alarms(spread=0.2, slower=1, tables=1000) <= 18


def test_ten_percent_is_caught_through_one_percent_of_noise():
    assert alarms(spread=0.01, slower=1.1, tables=100) >= 95


def test_text_stays_text_in_every_report(compare, tmp_path):
    name = "[red]a|b<x>&*c*"
    a, b = case(name), case(name, error="![](x) @someone\n\x1b[2J")
    plain = compare(a, b, "--chart", str(tmp_path / "chart.svg")).stdout
    assert name in plain
    assert "\x1b" not in plain
    assert f"{name}: failed" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    heading, _, row, *notes = compare(a, b, "--markdown").stdout.splitlines()
    assert row.startswith(r"| \[red\]a\|b\<x\>\&\*c\* | failed | 3+3 | 100.0 | 100.0 | +0.0 |")
    assert row.replace(r"\|", "").count("|") == heading.count("|")
    assert r"!\[\](x) @<!---->someone" in notes[3]


def test_the_chart_draws_each_change_from_zero_in_its_colour(compare, tmp_path):
    compare(case(), case(ttft=150, decode=60), "--chart", str(tmp_path / "chart.svg"))
    bars = ElementTree.parse(tmp_path / "chart.svg").findall("{*}line[@stroke-width='14']")
    assert [(bar.get("stroke"), float(bar.get("x2")) > float(bar.get("x1"))) for bar in bars] == [
        ("#d1242f", True),
        ("#1a7f37", True),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json", "--markdown"], "choose one"),
        (["--chart", "chart.png"], "ends in .svg"),
        (["--repeats", "5"], "--repeats is for two builds"),
        (["--threshold", "nan"], "--threshold"),
    ],
)
def test_a_wrong_call(compare, flags, message):
    result = compare(case(), case(), *flags)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_builds_without_a_suite_are_told_so():
    assert "name a SUITE" in CliRunner().invoke(main, ["compare", ".#serve-cpu", ".#serve-cpu"]).stderr
