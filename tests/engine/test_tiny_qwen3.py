"""The engine against transformers, in float32, on a tiny Qwen3 with random weights."""

import httpx
import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

VOCABULARY = 512
NEW_TOKENS = 16
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = Qwen3Config(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=1024,
        initializer_range=0.1,  # With the default, every token is about as likely, whatever attention does.
    )
    model = Qwen3ForCausalLM(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    return model


@pytest.fixture(scope="module")
def url(serve, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-qwen3")
    model.save_pretrained(folder)
    with serve(folder, "--dtype", "float32", "--skip-tokenizer-init", "--return-tokens-as-token-ids") as (
        url,
        _,
    ):
        yield url


def greedy(model, prompt):
    tokens, logprobs = [], []
    for _ in range(NEW_TOKENS):
        best = model(torch.tensor([prompt + tokens])).logits[0, -1].log_softmax(-1).max(-1)
        tokens.append(int(best.indices))
        logprobs.append(float(best.values))
    return tokens, logprobs


@pytest.mark.parametrize("lengths", [[5], [1, 120, 300]], ids=["alone", "a batch across cache blocks"])
def test_greedy_tokens_and_logprobs_match_transformers(model, url, lengths):
    chance = torch.Generator().manual_seed(1)
    prompts = [torch.randint(VOCABULARY, [length], generator=chance).tolist() for length in lengths]
    request = {"prompt": prompts, "temperature": 0, "max_tokens": NEW_TOKENS, "logprobs": 0}
    response = httpx.post(f"{url}/v1/completions", json=request, timeout=300, trust_env=False)
    assert response.is_success, response.text
    for prompt, choice in zip(prompts, response.json()["choices"], strict=True):
        tokens, logprobs = greedy(model, prompt)
        assert len(set(tokens)) > NEW_TOKENS // 2
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in tokens]
        served = choice["logprobs"]["token_logprobs"]
        print("largest difference:", max(abs(a - b) for a, b in zip(served, logprobs, strict=True)))
        assert served == pytest.approx(logprobs, abs=TOLERANCE)
