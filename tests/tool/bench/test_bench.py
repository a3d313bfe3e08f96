"""bench and compare from end to end, with mock servers and tools."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tool.smoke.test_own_server import eventually, is_running
from vllm_gfx.bench import builds, results, store
from vllm_gfx.cli import main

ONCE = ("--build", "serve", "--repeats", "1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for tool in ("serve", "vllm", "lm_eval"):
        code = f"import sys; sys.path = {sys.path!r}; from tool.bench import mock_tools; mock_tools.{tool}()"
        (tmp_path / "bin" / tool).write_text(f"#!{sys.executable} -S\n{code}")
        (tmp_path / "bin" / tool).chmod(0o755)
    (tmp_path / "model.yaml").write_text(
        "model: mock/model\nport: 1\nssl_certfile: a\nhf-token: dummySecret\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    for name, value in {"FAULT": "none", "RECORD": "record.json", "CALLS": "calls.jsonl"}.items():
        monkeypatch.setenv(f"MOCK_{name}", value)
    return tmp_path


def case(name, more="", **mock):
    env = "".join(
        f"env.MOCK_{key.upper()} = '{value if isinstance(value, str) else json.dumps(value)}'\n"
        for key, value in mock.items()
    )
    return f'[[case]]\nname = "{name}"\nconfig = "model.yaml"\n{more}\n{env}'


def suite(*cases):
    Path("suite.toml").write_text("".join(cases))


def tool(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def calls(name):
    lines = Path("calls.jsonl").read_text().splitlines() if Path("calls.jsonl").exists() else []
    return [call for call in map(json.loads, lines) if call["tool"] == name]


def saved():
    return {each.name: each for each in results.load(Path("bench-results.json")).cases}


def test_a_case_is_measured_and_recorded():
    more = 'load.image_size = 64\nmin_acceptance_length = 2\naccuracy = { task = "sums", shots = 20 }'
    suite(case("one", more, figures={"spec_decode_acceptance_length": 2.5}))
    result = tool("bench", ".", "--build", "serve", "--repeats", "2", "--json")
    assert result.exit_code == 0, result.output
    assert result.stdout == Path("bench-results.json").read_text()
    assert "[2/2] one: measuring speed" in result.stderr
    assert "dummySecret" not in result.output
    first, second = saved()["one"].runs
    assert (first.speed.ttft_ms, first.speed.decode_tokens_per_s, first.speed.input_tokens) == (100, 50, 1280)
    assert first.speed.acceptance_length == 2.5
    assert (first.accuracy, second.accuracy) == (results.Score("sums", "acc,strict", 0.9, 0.01, 900), None)
    assert json.loads(result.stdout)["build"]["manifest"]["versions"]["vllm"] == "0.0"
    assert calls("serve")[0]["config"] == "hf-token: dummySecret\nmodel: mock/model\n"
    assert "--num_fewshot 20" in " ".join(calls("lm_eval")[0]["argv"])
    assert "random-mm" in calls("vllm")[0]["argv"]


FAILURES = {
    "dies": (case("dies", fault="dies-at-start"), "invalid device function Cure: (1) Build for the card"),
    "garbage": (case("garbage", fault="innumerate"), "1 + 1 is not '1 + 1 = 12'"),
    "blind": (case("blind", "vision = true", fault="blind"), "expected 'blue'"),
    "load": (case("load", figures={"crash": 1}), "vllm exited with status 1: ValueError: no tokenizer"),
    "lost": (case("lost", figures={"failed": 3, "errors": ["", "Bad"]}), "3 of 10 requests failed: Bad"),
    "no-draft": (case("no-draft", "min_acceptance_length = 5"), "no token was drafted"),
    "short": (
        case("short", "min_acceptance_length = 5", figures={"spec_decode_acceptance_length": 4.9}),
        "but it is 4.900",
    ),
    "metric": (case("metric", 'accuracy = { task = "sums", metric = "f1" }'), "it has: acc,strict acc,loose"),
    "unset": (case("unset", 'model = "$MOCK_PATH"'), "not started: set MOCK_PATH"),
    "old": (case("old", 'requires.aiter.version = "0.1.24"'), "the build has 0.1.9"),
}


def test_a_failed_case_is_recorded_once_and_the_rest_go_on():
    suite(*(text for text, _ in FAILURES.values()), case("fine"))
    result = tool("bench", "suite.toml", "--build", "MOCK_AITER=0.1.9 serve", "--repeats", "2")
    assert result.exit_code == 1
    for name, (_, message) in FAILURES.items():
        [run] = saved()[name].runs
        assert message in run.error
        assert f"{name}: {run.error}" in result.stdout
    assert [run.error for run in saved()["fine"].runs] == [None, None]
    assert result.stderr.index("old will not start") < result.stderr.index("starting the server")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_it_finished_and_resumes(folder, number):
    (folder / "blocked").touch()
    suite(case("first"), case("second", figures={"wait_while": "blocked"}))
    with subprocess.Popen([sys.executable, "-m", "vllm_gfx", "bench", ".", *ONCE]) as bench:
        eventually(lambda: len(calls("vllm")) == 2)
        bench.send_signal(number)
    assert bench.returncode in (128 + number, -signal.SIGKILL)
    eventually(lambda: not any(is_running(call["pid"]) for call in calls("vllm") + calls("serve")))
    before = saved()
    assert [len(each.runs) for each in before.values()] == [1, 0]
    (folder / "blocked").unlink()
    assert "Resuming: 1 of 2" in tool("bench", ".", *ONCE).stderr
    assert (saved()["first"], len(saved()["second"].runs), len(calls("serve"))) == (before["first"], 1, 3)


def test_a_step_has_a_time_limit():
    suite(case("one", figures={"wait_while": "suite.toml"}))
    assert "vllm took over 0.5 s" in tool("bench", ".", *ONCE, "--step-timeout", "0.5").stdout


def test_results_are_neither_mixed_nor_lost_nor_passed_off_as_new(folder):
    suite(case("one"))
    assert tool("bench", ".", *ONCE).exit_code == 0
    kept = Path("bench-results.json").read_text()
    refusals = {
        "is finished": tool("bench", ".", *ONCE),
        "another build": tool("bench", ".", "--build", "A=1 serve"),
    }
    suite(case("one", "load.prompts = 3"))
    refusals["other settings"] = tool("bench", ".", *ONCE)
    refusals["not a result file"] = tool("bench", ".", *ONCE, "-o", "suite.toml", "--fresh")
    os.mkfifo("pipe")
    refusals["regular file"] = tool("bench", ".", *ONCE, "-o", "pipe", "--fresh")
    with store.claimed(Path("bench-results.json")):
        refusals["another run is writing"] = tool("bench", ".", *ONCE, "--fresh")
    for message, result in refusals.items():
        assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert Path("bench-results.json").read_text() == kept
    assert tool("bench", ".", *ONCE, "--fresh").exit_code == 0
    assert saved()["one"].settings["load"]["prompts"] == 3
    assert Path("bench-results-before.json").read_text() == kept


def test_fresh_loses_only_what_it_has_measured_again(monkeypatch):
    suite(case("one"), case("two"))
    tool("bench", ".", *ONCE)
    before = saved()
    assert tool("bench", ".", *ONCE, "--case", "two", "--fresh").exit_code == 0
    assert (saved()["one"], len(saved()["two"].runs), len(calls("serve"))) == (before["one"], 1, 3)
    assert [*Path().glob("*before*"), *Path().glob(".bench*")] == []
    kept = Path("bench-results.json").read_text()
    monkeypatch.setenv("MOCK_FAULT", "dies-at-start")
    assert tool("bench", ".", *ONCE, "--case", "two", "--fresh").exit_code == 1
    assert Path("bench-results-before.json").read_text() == kept


def test_a_build_has_a_time_limit_and_does_not_outlive_bench():
    suite(case("one"))
    slow = "sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 120'"
    assert "not ready in 0.1 s" in tool("bench", ".", "--build", slow, "--build-timeout", "0.1").stderr
    Path("pid").unlink(missing_ok=True)
    with subprocess.Popen([sys.executable, "-m", "vllm_gfx", "bench", ".", "--build", slow]) as bench:
        eventually(Path("pid").exists)
        bench.terminate()
    eventually(lambda: not is_running(int(Path("pid").read_text())))


def test_no_secret_and_no_escape_reaches_the_output_or_the_logs(monkeypatch):
    monkeypatch.setenv("MOCK_LOG", "\x1b[2JValueError: dummySecret and dummyOther are wrong")
    suite(case("one", 'env.MY_TOKEN = "dummyOther"', fault="innumerate"))
    texts = [tool("bench", ".", *ONCE).output, Path("bench-results.json").read_text()]
    texts.append(Path("bench-results-logs/one/1/server.log").read_text())
    assert [("*** and *** are wrong" in text, "dummy" in text, "[2J" in text) for text in texts] == [
        (True, False, False)
    ] * 3


def test_a_data_set_takes_the_place_of_random_prompts(folder):
    Path("my prompts.jsonl").touch()
    load = 'load = { dataset = "Spec-Bench", dataset_path = "my prompts.jsonl", dataset_flags = ["--no-oversample"] }'
    suite(case("one", load))
    assert tool("bench", ".", *ONCE).exit_code == 0
    wanted = f"--dataset-name|spec_bench|--dataset-path|{folder / 'my prompts.jsonl'}|"
    assert wanted in (argv := "|".join(calls("vllm")[0]["argv"])) and argv.endswith("|--no-oversample")
    assert saved()["one"].settings["load"]["dataset"] == "spec_bench"


def test_a_failed_case_is_tried_again():
    suite(case("one", 'model = "$MOCK_PATH"'), case("two"))
    assert tool("bench", ".", *ONCE).exit_code == 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOCK_PATH", "/models/a b")
        assert tool("bench", ".", *ONCE).exit_code == 0
    assert ["model: /models/a b" in call["config"] for call in calls("serve")] == [False, True]


def test_two_builds_run_in_turn_and_the_slower_is_caught():
    suite(case("one"))
    slower = """SIDE=B MOCK_FIGURES='{"median_tpot_ms": 25}' serve"""
    result = tool("compare", "SIDE=A serve", slower, ".", "--json")
    [row] = json.loads(result.stdout)["cases"]
    assert (result.exit_code, row["status"]) == (1, "regression")
    assert row["decode_tokens_per_s"]["percent"] == pytest.approx(-20)
    assert "".join(call["side"] for call in calls("serve")) == "ABBAAB"
    assert tool("compare", "bench-results/a.json", "bench-results/b.json", "--json").stdout == result.stdout


def test_a_flake_reference_is_run_by_nix(folder):
    (folder / "bin/nix").symlink_to("serve")
    for typed, flags in {
        " .#serve-cpu ": [],
        "github:mock/model/next#serve -- --dtype half": ["--dtype", "half"],
    }.items():
        assert builds.argv(typed) == [*builds.NIX_RUN, typed.split()[0], "--", *flags]
    assert "#serve-gfx906" in tool_error("github:mock/model")


def tool_error(build):
    suite(case("one"))
    result = tool("compare", "serve", build, ".")
    assert (result.exit_code, calls("serve")) == (2, [])
    return result.stderr


@pytest.mark.parametrize(("build", "message"), [("", "empty"), ("'a", "split"), ("no-such", "not found")])
def test_a_mistyped_build_is_refused_before_anything_starts(build, message):
    assert message in tool_error(build)


def test_a_missing_tool_is_named_before_anything_starts(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder / "bin"))
    (folder / "bin/lm_eval").unlink()
    suite(case("one", 'accuracy.task = "sums"'))
    result = tool("bench", ".", *ONCE)
    assert (result.exit_code, "`lm_eval` on PATH" in result.stderr, calls("serve")) == (2, True, [])
