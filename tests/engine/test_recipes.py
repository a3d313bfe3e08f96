"""Every recipe, and the load that its suite asks for, through vLLM's own argument parsers."""

import json
from pathlib import Path

import pytest

from dev.setup import engine
from dev.setup.workspace import ROOT, run
from vllm_gfx import recipes
from vllm_gfx.bench import suite, tools
from vllm_gfx.launch import fast, request
from vllm_gfx.smoke.server import Server

CASES = [
    case for folder in sorted(ROOT.glob("recipes/*")) for case in suite.load(folder, {"QWEN36_W4A16": "a"})
]
DAILY = {f"{path.parent.name}/{path.stem}": path for path in sorted(ROOT.glob("recipes/*/daily*.yaml"))}
DAILY |= recipes.shipped()
MISTAKES = {
    "max-model-lenght: 1": "unrecognized arguments",
    "kv-cache-dtype: fp7": "fp7",
    "attention-backend: ROCM_ATN": "ROCM_ATN",
    "reasoning-parser: deepseek_v0": "deepseek_v0",
    "speculative-config: {method: eagle9}": "eagle9",
    "speculative-config: {method: mtp, tokens: 1}": "tokens",
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """What the parsers say to each recipe and mistake. One process asks, since importing vLLM is slow."""
    folder, server, calls = (
        tmp_path_factory.mktemp("recipes"),
        Server(None, "http://127.0.0.1:1", "a", ""),
        {},
    )
    for case in CASES:
        model = [case.flags["model"]] if case.entry.model else []
        calls[case.name] = ["serve", *model, "--config", str(case.folder / case.entry.config)]
        calls[f"{case.name} load"] = tools.load_command(case, server, folder / "report.json")[1:]
    for name, path in DAILY.items():
        asked = request.parse(["--config", str(path)], {})
        calls[name] = ["serve", *fast.hidden_from_vllm(asked, {"XDG_CACHE_HOME": str(folder)}).words]
    for number, line in enumerate(MISTAKES):
        (folder / f"{number}.yaml").write_text(line)
        calls[line] = ["serve", "a", "--config", str(folder / f"{number}.yaml")]
    parser = Path(__file__).with_name("parse_with_vllm.py")
    run(
        engine.engine() / "bin/python",
        parser,
        json.dumps(calls),
        folder / "errors.json",
        env={"HF_HUB_OFFLINE": "1"},
    )
    return json.loads((folder / "errors.json").read_text())


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_vllm_takes_the_recipe_and_its_load(errors, name):
    assert (errors[name], errors[f"{name} load"]) == (None, None)


@pytest.mark.parametrize("name", DAILY)
def test_vllm_takes_the_daily_recipe(errors, name):
    assert errors[name] is None


@pytest.mark.parametrize(("line", "message"), MISTAKES.items())
def test_a_mistake_would_be_found(errors, line, message):
    assert message in errors[line]
