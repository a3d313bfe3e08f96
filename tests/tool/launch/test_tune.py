"""The choosing and the storing, with recorded timings. tests/card/test_tuning.py runs the real worker."""

import json
import shutil
from pathlib import Path

import pytest

from vllm_gfx.card import contest, identity, parts, planning
from vllm_gfx_hardware import choice, tuning

MODEL = {"model_type": "qwen3", "head_dim": 128, "hidden_size": 1024, "_name_or_path": "/home/ada/secret"}
STOCK = "VLLM_GFX_STOCK_ATTENTION"
STEP = {"decode": [100, 101, 102], "prefill": [900, 905, 910]}
TIMES = {
    "k.a:slow": {"4": [20.1, 20.3, 20.2], "2": [15.2, 15.1, 15.4], "8": [17.0, 17.2, 17.1]},
    "k.a:close": {"4": [20.1, 20.3, 20.2], "2": [19.8, 19.7, 19.9]},
    "k.a:noisy": {"4": [20.1, 20.3, 20.2], "2": [12.0, 21.0, 12.1]},
}


@pytest.fixture
def model(folder):
    return folder(MODEL)


@pytest.fixture
def tune(card, model):
    def run(times=TIMES, steps=None, **script):
        card.does(times=times, steps={**(steps or {}), "": STEP}, **script)
        return card("tune", model)

    return run


def served(done):
    file = done["env"].get(tuning.VARIABLE)
    return (
        {place.setting: value for place, value in tuning.loads(Path(file).read_text()).items()}
        if file
        else {}
    )


def test_a_candidate_must_win_by_more_than_the_noise(tune, card, model):
    done = tune()
    assert (done.status, len(done["changes"]), done["steps"]["decode"]["after_ms"]) == (0, 1, 0.101)
    assert served(card.serve(model)) == {"k.a:slow": "2"}
    assert (
        "1 launch settings"
        in card.run("serve", "--dry-run", "--sysroot", card.root, "--targets=gfx906", model).text
    )
    assert served(card.serve(model, "--no-tuning")) == {}
    assert card("doctor")["cards"][0]["tuned_choices"] == 1


def test_a_second_run_changes_nothing_unless_the_card_has_changed(tune):
    first = (file := Path(tune()["file"])).read_bytes()
    drifted = TIMES | {"k.a:close": {"4": [20.1, 20.3, 20.2], "2": [19.0, 19.1, 19.2]}}
    assert tune(drifted)["changes"] == [] and file.read_bytes() == first
    assert "the default" in tune(TIMES | {"k.a:slow": {"4": [10, 10, 10], "2": [15, 15, 15]}})["changes"][0]


@pytest.mark.parametrize("how", ["fault", "hang"])
def test_a_candidate_that_ends_the_worker_costs_only_itself(tune, card, model, how):
    done = tune({"k.a:bad": {"4": [20, 20, 20], "1": how, "2": [9, 9, 9]}} | TIMES)
    assert (done.status, done.ids("warning")) == (0, ["candidate-failed"])
    assert served(card.serve(model)) == {"k.a:bad": "2", "k.a:slow": "2"}


def test_an_interrupted_run_keeps_what_it_has(tune, card, model):
    done = tune(TIMES | {"k.a:last": {"4": [1], "2": "interrupt"}})
    assert (done.status, done["is_finished"]) == (130, False)
    assert served(card.serve(model)) == {"k.a:slow": "2"}


def test_a_full_gpu_stops_the_run_and_blames_no_candidate(tune):
    done = tune({"k.a:any": {"4": [1], "2": "full"}})
    assert (done.status, done.ids("error"), done.ids("warning")) == (1, ["tune-stopped"], [])


def test_vllms_kernel_wins_for_the_models_of_that_shape(tune, card, model, folder):
    done = tune(steps={f"{STOCK}=1": STEP | {"decode": [80, 81, 82]}})
    assert done["steps"]["decode"]["gain"] == round(101 / 81, 3)
    assert card.serve(model)["env"][STOCK] == "1"
    assert STOCK in card.serve(folder(MODEL | {"_name_or_path": "a fine-tune"}))["env"]
    assert STOCK not in card.serve(folder(MODEL | {"hidden_size": 2048}))["env"]
    assert STOCK not in card.serve(model, **{STOCK: "0"})["env"]
    assert not any(word in Path(done["file"]).read_text() for word in ("ada", "secret", str(model), "qwen"))
    assert tune(steps={f"{STOCK}=1": STEP | {"decode": [80, 81, 82]}})["changes"] == []


def test_a_faster_kernel_with_wrong_results_is_not_chosen(tune, card, model, monkeypatch):
    monkeypatch.setattr(planning.Check, "passes", lambda _, parts, off: not parts)
    assert tune({}, {f"{STOCK}=1": STEP | {"decode": [80, 81, 82]}})["changes"] == []


@pytest.mark.parametrize(
    ("steps", "is_better"),
    [
        ({"decode": [80, 81, 82]}, True),
        ({"decode": [80, 99, 82]}, False),
        ({"decode": [50] * 3, "prefill": [990] * 3}, False),
    ],
)
def test_a_switch_must_win_one_step_and_lose_none(steps, is_better):
    assert contest.is_better(STEP | steps, STEP) == is_better


def test_no_switch_is_one_that_fast_guards():
    assert not {each.partition("=")[0] for each in parts.SWITCHES} & set(choice.OPTIONS)


@pytest.mark.parametrize(
    ("edit", "note"),
    [
        (lambda text: text[:-20], "tuning-damaged"),
        (lambda text: "[]", "tuning-damaged"),
        (lambda text: text.replace('"compute_units":60', '"compute_units":64'), "tuning-other-card"),
        (lambda text: text.replace('"value":"2"', '"value":"3"'), "tuning-ignored"),
        (lambda text: text.replace("k.a:slow", "k.a:gone"), "tuning-ignored"),
    ],
    ids=["cut short", "another shape", "another card", "a value that is gone", "a setting that is gone"],
)
def test_a_choice_that_does_not_hold_is_ignored_with_a_note(tune, card, model, edit, note):
    (file := Path(tune()["file"])).write_text(edit(file.read_text()))
    for done in (card.serve(model), card.serve(model)):
        assert (done.status, served(done)) == (0, {}) and done.finding(note)


def test_a_damaged_file_is_set_aside_and_its_fault_is_named(tune):
    file = Path(tune()["file"])
    file.write_text(edited := file.read_text().replace('"tokens":1', '"tokens":"one"'))
    assert "at choices.0.tokens" in tune().finding("tuning-damaged")["message"]
    assert Path(f"{file}.old").read_text() == edited


def test_a_file_cannot_set_a_variable_of_its_own(tune, card, model):
    file = Path(tune(steps={f"{STOCK}=1": STEP | {"decode": [80, 81, 82]}})["file"])
    file.write_text(file.read_text().replace(STOCK, choice.FAST))
    assert choice.FAST not in (done := card.serve(model))["env"] and done.finding("tuning-ignored")


def test_a_file_in_the_repository_is_the_default_for_that_card(tune, card, model, tmp_path, monkeypatch):
    (shipped := tmp_path / "tuned").mkdir()
    monkeypatch.setattr(planning, "SHIPPED", shipped)
    file = Path(shutil.move(tune()["file"], shipped / "any name.json"))
    file.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(json.loads(file.read_text()), indent=2).replace("\n", "\r\n").encode()
    )
    assert served(card.serve(model)) == {"k.a:slow": "2"}
    tune(TIMES | {"k.a:slow": {"4": [10, 10, 10], "2": [15, 15, 15]}})
    assert served(card.serve(model)) == {}


def test_a_tuning_outlasts_the_installation_of_a_service(tune, card, model):
    tune()
    (card.root / identity.SHARED).mkdir(parents=True)
    assert served(card.serve(model)) == {"k.a:slow": "2"}


def test_with_no_card_it_says_so(run, host):
    done = run("tune", "--json", "--sysroot", host(), "--targets=cpu")
    assert (done.status, done.ids("error")) == (1, ["no-card"])


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("tune --minutes 0", "not in the range"),
        ("tune --minutes 1,5", "not a number such as"),
        ("tune --minutes nan", "not a number such as"),
        ("try a/b --memory nan", "not a number such as"),
        ("serve --max-memory-share nan", "not a number such as"),
        ("tune --target MI50", "write gfx906"),
        ("try a/b --targets gfx1031", "write gfx1030"),
    ],
)
def test_a_wrong_value_is_named(run, words, said):
    assert (done := run(*words.split())).status == 2 and said in done.text
