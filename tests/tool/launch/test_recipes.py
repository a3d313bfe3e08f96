"""`--config daily`. tests/engine puts each recipe through vLLM's parser."""

from pathlib import Path

import pytest

from dev.fake_gpu.made_up_host import MI50, RAPHAEL, RX_6700, RX_7900, RX_9070, STRIX_HALO, Card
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
