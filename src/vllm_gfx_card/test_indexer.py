"""Where Q and K differ in fp8 type, DeepSeek-V4's indexer raises no error: it only gets slow."""

import pytest
import torch

from vllm_gfx_card import indexer

pytestmark = pytest.mark.triton

# Rounding to three bits of mantissa costs at most 1/16 of a value, and the bf16 before it 1/256.
LIMIT = 1 / 16 + 1 / 256


@pytest.mark.parametrize(
    ("quantise", "expected"),
    [(indexer.quantise_query, indexer.rotated_query), (indexer.quantise_key, indexer.key)],
    ids=["Q", "K"],
)
def test_it_is_quantised_to_the_cards_fp8(quantise, expected, card, fp8, compare):
    quantised, scales = (each.cpu() for each in quantise("cuda"))
    assert quantised.dtype == fp8
    assert quantised.float().abs().max() == indexer.MAXIMUM[card.fp8]
    compare(quantised.to(torch.float64) * scales, expected().double(), LIMIT)
