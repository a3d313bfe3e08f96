"""--fast, on the command line and in a --config file."""

import json
import stat
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import MI50, Card
from dev.models import checkpoints
from tool.launch.test_start import ECHO, free_port, launch
from vllm_gfx import recipes
from vllm_gfx.launch import config, request
from vllm_gfx.trial import process
from vllm_gfx.trial.verdict import Verdict

FAST = "VLLM_GFX_FAST"


@pytest.mark.parametrize(
    ("line", "words", "own", "value"),
    [
        ("", [], {}, None),
        ("", ["--fast"], {}, "1"),
        ("", ["--fast"], {FAST: "0"}, "1"),
        ("", ["--fast", "--no-fast"], {FAST: "1"}, "0"),
        ("fast: true", [], {}, "1"),
        ("fast: Yes", ["--no_fast"], {}, "0"),
        ("fast: true", [], {FAST: "0"}, None),
        ("fast: false", [], {}, "0"),
        ("fast: false", ["--fast"], {}, "1"),
    ],
)
def test_the_flag_wins_over_the_variable_and_that_over_a_file(host, serve, tmp_path, line, words, own, value):
    (file := tmp_path / "mine.yaml").write_text(f"seed: 1\n{line}")
    plan = serve(host(MI50), "gfx906", *words, "mock/model", "--config", file, "--skip-model-check", **own)
    assert (plan.status, plan["model"], plan["env"].get(FAST)) == (0, "mock/model", value)
    assert not {"--fast", "--no-fast", "--no_fast"} & set(plan["argv"])


@pytest.mark.parametrize(("line", "words"), [("", ["--fast=0"]), ('fast: "false"', []), ("fast:", [])])
def test_a_value_is_refused(host, serve, tmp_path, line, words):
    (file := tmp_path / "mine.yaml").write_text(f"seed: 1\n{line}")
    outcome = serve(host(MI50), "gfx906", *words, "--config", file)
    assert outcome.status == 2 and "fast takes" in outcome.text


@pytest.mark.parametrize(("cards", "target"), [([Card(90402, 192)], "gfx942"), ([], "cpu")])
def test_the_plan_says_where_it_changes_nothing(host, serve, cards, target):
    plan = serve(host(*cards), target, "--fast", "--skip-model-check")
    assert plan.status == 0 and "fast-does-nothing" in plan.ids("info")


def test_vllm_gets_the_variable_and_a_private_file_without_the_line(host, program, tmp_path):
    program("vllm", ECHO)
    (file := tmp_path / "mine.yaml").write_text(
        "model: a/b\nfast: true\napi-key: '0123'\nhf-overrides: {a: 1.0e-05}"
    )
    words = ["--sysroot", host(MI50), "--targets", "gfx906", "--skip-model-check", "--port", free_port()]
    _, out, plan = launch("serve", *words, "--config", file, XDG_CACHE_HOME=str(tmp_path))
    _, argv, env = json.loads(out)
    copy = Path(argv[argv.index("--config") + 1])
    assert config.load(str(copy)) == {"model": "a/b", "api-key": "0123", "hf-overrides": {"a": 1e-5}}
    assert stat.S_IMODE(copy.parent.stat().st_mode) == 0o700
    assert env[FAST] == "1" and f"set    {FAST}=1" in plan


def test_every_daily_recipe_sets_it():
    assert {request.parse(["--config", str(path)], {}).fast for path in recipes.shipped().values()} == {True}


def test_the_trial_sees_it_and_keeps_a_verdict_for_each(run, folder, monkeypatch):
    seen, path = [], folder(checkpoints.config("Qwen3.5-27B", "awq"))
    monkeypatch.setattr(process, "command", lambda *_: ["mock"])
    monkeypatch.setattr(
        process, "run", lambda _argv, _asked, env, _: (seen.append(env.get(FAST)) or Verdict(), True)
    )
    for words in ([], ["--fast"], ["--fast"]):
        run("try", "--target", "gfx906", path, *words)
    assert seen == [None, "1"]
