"""Suites as users write them, and the recipes."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
from click.testing import CliRunner

from dev.setup import source
from vllm_gfx.bench import suite
from vllm_gfx.cli import main
from vllm_gfx_hardware import targets

ROOT = Path(__file__).parents[3]
CASE = '[[case]]\nname = "one"\nconfig = "model.yaml"\n'


@pytest.fixture
def path(tmp_path):
    files = {
        "model": "model: mock/model",
        "no-model": "dtype: half",
        "list": "- a",
        "broken": 'api-key: "mock-key',
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    return tmp_path / "suite.toml"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "case: is needed"),
        ("case = []", "at least one [[case]]"),
        ("[case]\nname = 'a'", "case: must be a list"),
        ("[[cases]]", "cases: unknown key; allowed: case, defaults"),
        ("model: a", "a suite is a TOML file"),
        ("[[case]]\nname = 'one'", "case one: config: is needed"),
        (CASE + "[[case]]", "case 2: name: is needed"),
        (CASE * 2, "name: each case needs its own"),
        (CASE.replace("one", "../x"), "name: allowed are"),
        (CASE + "Vision = true", "Vision: unknown key; allowed: name, config, model, env, vision"),
        (CASE + "vision = 'yes'", "vision: must be true or false"),
        (CASE + "load.input-tokens = 1", "load: input-tokens: unknown key; allowed: input_tokens"),
        (CASE + "load.prompts = '8,192'", "load.prompts: must be a whole number"),
        (CASE + "load.prompts = true", "load.prompts: must be a whole number"),
        (CASE + "load.output_tokens = 1", "load.output_tokens: must be 2 or more"),
        (CASE + "load.dataset = 'poems'", "load.dataset: must be one of burstgpt"),
        (CASE + "load.dataset = 'hf'", "load.dataset_path: is needed for hf"),
        (CASE + "load.dataset_path = 'a'", "load.dataset: is needed"),
        (CASE + "load = { dataset = 'custom', dataset_path = 'a' }", "/a does not exist"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="huge"),
        pytest.param("a = " + "[" * 5000, "a suite is a TOML file", id="deep"),
        (CASE + "load = 3", "load: must be a table"),
        (CASE + "min_acceptance_length = nan", "min_acceptance_length: must be a finite number"),
        (CASE + "env.A = 1", "env.A: must be text in quotes"),
        (CASE + "env.'A=B' = '1'", "env.A=B: allowed in a variable's name"),
        (CASE + "accuracy.shots = 5", "accuracy.task: is needed"),
        (CASE + "accuracy = { task = 'a', folder = 'b' }", "accuracy.folder: "),
        (CASE + "requires.aiter.version = 'new'", "requires.aiter.version: must be the least version"),
        ("[defaults]\nlod = 1\n" + CASE, "lod: unknown key"),
        (CASE.replace("model.", "missing."), "missing.yaml: No such file"),
        (CASE.replace("model.", "no-model."), "model: is needed, here or in no-model.yaml"),
        (CASE.replace("model.", "list."), "list.yaml: it must hold lines of `flag: value`"),
        (CASE.replace("model.", "broken."), "broken.yaml: it is not valid YAML at line 1"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_allowed(path, text, message):
    path.write_text(text)
    result = CliRunner().invoke(main, ["bench", str(path)], catch_exceptions=False)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Error: {path}: ")
    assert message in result.stderr and "mock-key" not in result.stderr


def test_files_saved_on_windows_read_the_same(path):
    path.write_text(CASE)
    clean = suite.load(path, {})
    for file in (path, path.with_name("model.yaml")):
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert suite.load(path.parent, {}) == clean


def test_a_case_is_laid_over_the_defaults(path):
    path.write_text("[defaults.load]\nprompts = 3\nwarmups = 7\n" + CASE + "load.prompts = 4\nmodel = '${M}'")
    [case] = suite.load(path, {"M": " /a/b\n"})
    assert (case.entry.load.prompts, case.entry.load.warmups, case.flags) == (4, 7, {"model": "/a/b"})


def test_cases_are_chosen_by_name():
    cases = suite.load(ROOT / "recipes/cpu", {})
    assert suite.choose(cases, ["SmolLM2"]) == cases[:1]
    assert suite.choose(cases, ["smollm2-ngram, smollm2"]) == suite.choose(cases, []) == cases
    with pytest.raises(suite.Invalid, match="it has: smollm2, smollm2-ngram"):
        suite.choose(cases, ["x"])


@pytest.mark.parametrize("folder", sorted(ROOT.glob("recipes/*")), ids=lambda folder: folder.name)
def test_a_recipe_is_for_a_target_and_its_loads_fit_its_context(folder):
    assert folder.name in targets.table()
    cases = suite.load(folder, {})
    benchmarks = {file.name for file in folder.glob("*.yaml") if not file.name.startswith("daily")}
    assert {case.entry.config for case in cases} == benchmarks
    for case in cases:
        assert case.entry.load.input_tokens + case.entry.load.output_tokens <= case.flags["max-model-len"]


@pytest.mark.parametrize(("aiter", "starts"), [(None, False), ("0.1.31.post1", True), ("0+gabcdef0", True)])
def test_deepseek_says_before_it_starts_how_to_get_aiter(aiter, starts):
    for case in suite.load(ROOT / "recipes/gfx942", {}):
        reason = suite.unmet(case, {"versions": {"aiter": aiter}})
        assert (
            reason is None
            if starts
            else "needs aiter, and the build has none" in reason and "--aiter" in reason
        )


def test_the_data_sets_are_vllms_own_and_the_strix_halo_gate_sends_real_prompts():
    code = (source.sdist() / "vllm/benchmarks/datasets/datasets.py").read_text()
    choices = re.search(r'(?s)"--dataset-name",.*?choices=\[(.*?)]', code)[1]
    assert set(re.findall('"(.*)"', choices)) == {*suite.READ_DATASETS, *suite.SYNTHETIC_DATASETS}
    [gate] = [case for case in suite.load(ROOT / "recipes/gfx1151", {}) if case.entry.min_acceptance_length]
    assert gate.entry.load.dataset == "hf" and f'"{gate.dataset_path}"' in code


def test_the_docs_have_every_key():
    documented = set(
        re.findall(r"\w+", " ".join(re.findall("`(.*?)`", (ROOT / "docs/benchmarks.md").read_text())))
    )
    kinds = (suite.Entry, suite.Load, suite.Accuracy, suite.Requirement)
    assert {each.name for kind in kinds for each in fields(kind)} <= documented


@pytest.mark.parametrize(
    ("line", "is_pinned"), [("", False), ("revision: v1", True), ("tokenizer-revision: v1", True)]
)
def test_prompts_are_made_with_the_tokenizer_of_the_revision_that_is_served(
    path, monkeypatch, line, is_pinned
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(path.parent))
    cached, commit = path.parent / "models--mock--model", "a" * 40
    for file, text in {"refs/v1": commit, f"snapshots/{commit}/tokenizer_config.json": "{}"}.items():
        (cached / file).parent.mkdir(parents=True)
        (cached / file).write_text(text)
    path.with_name("model.yaml").write_text(f"model: mock/model\n{line}")
    path.write_text(CASE)
    [case] = suite.load(path, {})
    assert case.tokenizer == (str(cached / "snapshots" / commit) if is_pinned else "mock/model")
