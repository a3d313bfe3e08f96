"""bench and compare on the real CPU engine, with the real `vllm bench serve` and lm-eval."""

import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from dev.setup import engine
from dev.setup.workspace import ROOT
from vllm_gfx.smoke import server

pytestmark = pytest.mark.slow
RECIPES = ROOT / "recipes/cpu"
SERVE = shlex.quote(str(ROOT / "scripts/serve"))


@pytest.fixture
def tool(tmp_path, env):
    """Runs vllm-gfx on a suite of one case, and gives its exit status and its report."""

    def run(*arguments, config="smollm2.yaml", more="", program=(ROOT / "scripts/vllm-gfx",), env=env):
        suite = tmp_path / "suite.toml"
        suite.write_text(
            f"[[case]]\nname = 'one'\nconfig = '{RECIPES / config}'\n{more}\n"
            "env.VLLM_ENABLE_V1_MULTIPROCESSING = '0'\n"  # One process fewer imports vLLM.
            "[defaults.load]\ninput_tokens = 8\noutput_tokens = 32\nconcurrency = 8\nprompts = 8\n"
        )
        argv = [*program, *arguments, suite, "--json"]
        done = subprocess.run(argv, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True)
        return done.returncode, json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    """The tool and its variables, with a `vllm` that starts in a fraction of the time."""
    folder, python = tmp_path_factory.mktemp("bin"), engine.engine() / "bin/python"
    (folder / "vllm").write_text(f"#!{python}\n{Path(__file__).with_name('preloaded_vllm.py').read_text()}")
    (folder / "vllm").chmod(0o755)
    env = engine.variables(engine.engine())
    env |= {"PATH": f"{folder}:{env['PATH']}", "PRELOADED_VLLM": str(folder / "socket")}
    env |= {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    with (
        (folder / "log").open("wb") as log,
        server.guarded([folder / "vllm", "--listen"], log, env) as process,
    ):
        while "listening" not in (said := (folder / "log").read_text()):
            assert process.poll() is None, said
            time.sleep(0.5)
        yield {"program": [str(python), "-m", "vllm_gfx"], "env": env}


def test_ngram_gives_an_acceptance_length_and_lm_eval_a_score(tool):
    more = f"accuracy = {{ task = 'capitals', folder = '{RECIPES / 'tasks'}' }}"
    status, report = tool("bench", "--repeats", "1", config="smollm2-ngram.yaml", more=more)
    [run] = report["cases"][0]["runs"]
    assert (status, run["error"], run["runner"]) == (0, None, None)
    assert (run["speed"]["input_tokens"], run["speed"]["output_tokens"]) == (64, 256)
    assert 1 < run["speed"]["acceptance_length"] <= 4
    assert (run["accuracy"]["samples"], run["accuracy"]["value"] > 0.4) == (24, True)
    assert report["build"]["manifest"]["targets"] == ["cpu"]


def test_a_data_set_of_real_prompts_is_sent(tool, tmp_path):
    (tmp_path / "mine.jsonl").write_text('{"prompt": "What is the capital of France?"}\n')
    more = "load = { dataset = 'custom', dataset_path = 'mine.jsonl', prompts = 2, warmups = 0 }"
    status, report = tool("bench", "--repeats", "1", more=more)
    [run] = report["cases"][0]["runs"]
    assert (status, run["error"]) == (0, None)
    assert run["speed"]["input_tokens"] > 2 * 8, "the question in its template, and not 8 random tokens"
    assert run["speed"]["output_tokens"] < 2 * 32, "the model ends its own answer"


@pytest.mark.parametrize("attempt", range(5))
def test_a_against_a_raises_no_alarm(tool, preloaded, attempt):
    build = shlex.join([*preloaded["program"], "serve"])
    status, report = tool("compare", build, build, **preloaded)
    [case] = report["cases"]
    assert (status, case["a"]["runs"], case["b"]["runs"]) == (0, 3, 3), report["notes"]
    assert case["status"] in ("same", "cannot tell")


def test_a_b_that_does_not_batch_is_caught(tool):
    status, report = tool("compare", SERVE, f"{SERVE} --max-num-seqs 1")
    [case] = report["cases"]
    assert (status, case["status"], case["ttft_ms"]["verdict"]) == (1, "regression", "worse"), report["notes"]


def test_a_b_with_random_weights_fails(tool):
    status, report = tool("compare", "--repeats", "1", SERVE, f"{SERVE} --load-format dummy")
    [case] = report["cases"]
    assert (status, case["status"], case["a"]["error"]) == (1, "failed", None)
    assert "1 + 1 is not" in case["b"]["error"]
