"""`--config daily`. tests/engine puts each recipe through vLLM's parser."""

from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import MI50, RAPHAEL, RX_6700, RX_7900, RX_9070, STRIX_HALO, Card
from dev.models import checkpoints
from dev.setup import source
from dev.setup.workspace import ROOT
from tool.launch import mock_tokenizer
from vllm_gfx import recipes

EVERY = "gfx906,gfx1030,gfx1100,gfx1102,gfx1151,gfx1201"
R9700, V620, RX_7600 = Card(120001, 31.86), Card(100300, 29.98), Card(110002, 7.98)


def chosen(plan):
    assert plan["model"] == recipes.model(Path(plan.value("--config")))
    return Path(plan.value("--config")).stem


@pytest.mark.parametrize(
    ("card", "name"),
    [
        *(
            (RX_7600, "8gb"),
            (RX_6700, "8gb"),
            (RX_9070, "16gb"),
            (Card(110000, 20), "16gb"),
            (RX_7900, "24gb"),
        ),
        *((R9700, "32gb"), (V620, "32gb-moe"), (MI50, "32gb-moe"), (STRIX_HALO, "32gb-moe")),
    ],
)
def test_each_card_gets_the_recipe_of_its_size(host, serve, card, name):
    assert chosen(serve(host(card), EVERY, "--config", "daily")) == f"daily-{name}"


def test_it_goes_by_the_card_that_will_serve(host, serve):
    root = host(RAPHAEL, RX_9070, R9700)
    assert chosen(serve(root, EVERY, "--config= Daily")) == "daily-32gb"
    assert chosen(serve(root, EVERY, "--config", "daily", "--device-ids", "1")) == "daily-16gb"
    assert chosen(serve(root, EVERY, "--config", "daily", HIP_VISIBLE_DEVICES="1")) == "daily-16gb"
    assert chosen(serve(root, EVERY, "--config", "daily-8gb")) == "daily-8gb"
    assert chosen(serve(host(STRIX_HALO, memory_gib=31), EVERY, "--config", "daily")) == "daily-24gb"


@pytest.mark.parametrize(("cards", "targets"), [([], EVERY), ([Card(100300, 4)], EVERY), ([MI50], "cpu")])
def test_with_no_such_card_it_says_so(host, serve, cards, targets):
    outcome = serve(host(*cards), targets, "--config", "daily")
    assert outcome.status == 1 and "needs a GPU of 8 GB" in outcome.text


def test_try_takes_the_recipe_of_the_card_that_it_assumes(run):
    tried = run("try", "--json", "--target", "gfx1201", "--memory", 16, "--config", "daily")
    assert tried["model"] == recipes.model(recipes.shipped()["daily-16gb"])


SMALL = {"num_hidden_layers": 32, "num_attention_heads": 16, "linear_num_value_heads": 32}
QWEN_4B = SMALL | {"hidden_size": 2560, "intermediate_size": 9216, "tie_word_embeddings": True}
QWEN_9B = SMALL | {"hidden_size": 4096, "intermediate_size": 12288}
STAND_INS = {
    "cyankiwi/Qwen3.5-4B-AWQ-4bit": ("Qwen3.5-27B", QWEN_4B, 32),
    "cyankiwi/Qwen3.5-9B-AWQ-4bit": ("Qwen3.5-27B", QWEN_9B, 32),
    "dbirks/Qwen3.8-27B-W4A16-AutoRound": ("Qwen3.5-27B", {}, 128),
    "cyankiwi/Qwen3.8-27B-AWQ-INT4": ("Qwen3.5-27B", {}, 32),
    "cyankiwi/Qwen3.6-35B-A3B-AWQ-4bit": ("Qwen3.5-35B-A3B", {}, 32),
}
"""The shapes of each checkpoint, as changes to those of a model in the table, and its group size."""


def stand_in(model):
    shape, sizes, group = STAND_INS[model]
    config = checkpoints.config(shape, "w4a16", is_cut=False)
    config["quantization_config"]["config_groups"]["group_0"]["weights"]["group_size"] = group
    text = config["text_config"] | sizes
    vision = config["vision_config"] | {"out_hidden_size": text["hidden_size"]}
    return config | {"text_config": text, "vision_config": vision, "tie_word_embeddings": sizes is QWEN_4B}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "cards", "recipe"),
    [
        *(("gfx1102", [RX_7600], "daily"), ("gfx1100", [RX_7900], "daily")),
        *(("gfx1201", [RX_9070], "daily"), ("gfx1201", [R9700], "daily")),
        *(("gfx1030", [Card(100300, 16)], "daily"), ("gfx1030", [V620], "daily")),
        *(("gfx906", [MI50], "daily"), ("gfx906", [MI50] * 2, ROOT / "recipes/gfx906/daily-two-cards.yaml")),
        ("gfx1151", [Card(110501, 0.5, gtt_gib=110)], "daily"),
    ],
)
def test_each_passes_the_trial_with_tools_thinking_and_room_for_an_agent(
    host, serve, folder, engine, target, cards, recipe
):
    root, template = host(*cards), (source.sdist() / "rust/src/chat/tests/templates/qwen35.jinja").read_text()
    model = serve(root, target, "--config", recipe, "--skip-model-check")["model"]
    made = serve(
        root, target, folder(stand_in(model), files=mock_tokenizer.files(template)), "--config", recipe
    )
    print(model, made["fit"])
    assert (made.status, made.ids("warning"), len(made["gpus"])) == (0, [], len(cards))
    assert (made.value("--tool-call-parser"), made.value("--reasoning-parser")) == ("qwen3_coder", "qwen3")
    assert made["fit"]["context"] > 32768 and made["fit"]["support"] in ("tuned", "stock")


def test_a_model_that_was_left_empty_is_not_looked_up_as_none(run, tmp_path):
    (file := tmp_path / "mine.yaml").write_text("model:\nfast: true\n")
    assert "model has no value" in run("try", "--config", file).text
