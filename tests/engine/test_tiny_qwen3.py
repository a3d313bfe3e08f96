"""The engine against transformers, in float32, on a tiny Qwen3 with random weights."""

import json
import re

import httpx
import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

VOCABULARY = 512
NEW_TOKENS = 16
TOLERANCE = 1e-3
KEY = "mock-key"
FLAGS = ["--dtype", "float32", "--skip-tokenizer-init", "--return-tokens-as-token-ids", "--skip-model-check"]
WITH_KEY = {"Authorization": f"Bearer {KEY}"}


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
def served(serve, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-qwen3")
    model.save_pretrained(folder)
    names = ["--served-model-name", "tiny", "https://me:dummy@Secret@models.example"]
    with serve(folder, *FLAGS, "--api-key", KEY, *names) as url_and_log:
        yield url_and_log


@pytest.fixture
def url(served):
    return served[0]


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
    response = httpx.post(
        f"{url}/v1/completions", json=request, headers=WITH_KEY, timeout=300, trust_env=False
    )
    assert response.is_success, response.text
    for prompt, choice in zip(prompts, response.json()["choices"], strict=True):
        tokens, logprobs = greedy(model, prompt)
        assert len(set(tokens)) > NEW_TOKENS // 2
        assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in tokens]
        served = choice["logprobs"]["token_logprobs"]
        print("largest difference:", max(abs(a - b) for a, b in zip(served, logprobs, strict=True)))
        assert served == pytest.approx(logprobs, abs=TOLERANCE)


def penalised(model, prompt, allowed, penalty):
    """Greedy among a few tokens, so that the text repeats itself, with a penalty that each draft changes."""
    tokens, logprobs = [], []
    for _ in range(2 * NEW_TOKENS):
        scores = model(torch.tensor([prompt + tokens])).logits[0, -1].log_softmax(-1)
        tokens.append(max(allowed, key=lambda token: scores[token] - penalty * tokens.count(token)))
        logprobs.append(float(scores[tokens[-1]]))
    return tokens, logprobs


def test_drafts_are_accepted_and_change_no_answer(serve, model, tmp_path):
    model.save_pretrained(tmp_path)
    ngram = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
    flags = [*FLAGS, "--max-num-batched-tokens", "64", "--speculative-config", json.dumps(ngram)]
    prompts, allowed = [[7], [3, 4, 5, 3, 4], list(range(129))], [3, 4, 5]
    request = {"temperature": 0, "max_tokens": 2 * NEW_TOKENS, "logprobs": 0, "frequency_penalty": 0.2}
    with (
        serve(tmp_path, *flags) as (url, _),
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        # The second time, the long prompt is in the prefix cache but for one token, which the scheduler pads.
        for batch in (prompts, prompts[::-1]):
            response = client.post(
                "/v1/completions", json=request | {"prompt": batch, "allowed_token_ids": allowed}
            )
            for prompt, choice in zip(batch, response.raise_for_status().json()["choices"], strict=True):
                tokens, logprobs = penalised(model, prompt, allowed, 0.2)
                assert choice["logprobs"]["tokens"] == [f"token_id:{token}" for token in tokens]
                assert choice["logprobs"]["token_logprobs"] == pytest.approx(logprobs, abs=TOLERANCE)
        metrics = client.get("/metrics").text
    accepted, drafted = (
        float(re.search(rf"(?m)^vllm:spec_decode_num_{name}_tokens_total\S* (\S+)", metrics)[1])
        for name in ("accepted", "draft")
    )
    assert 0 < accepted < drafted


def test_the_key_guards_every_route_but_the_health_checks(served):
    url, log = served
    routes = {*re.findall(r"Route: ([^,]+),", log.read_text()), "/metrics"}
    assert {"/invocations", "/tokenize", "/openapi.json"} <= routes
    with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
        answered = {
            (method, route)
            for route in routes
            for method in ("GET", "POST", "OPTIONS")
            if client.request(method, route).status_code not in (401, 405)
        }
        assert answered == {("GET", "/health"), ("GET", "/ping"), ("POST", "/ping")}
        assert "vllm:" in client.get("/metrics", headers=WITH_KEY).text
        preflight = {"Origin": "http://page.example", "Access-Control-Request-Method": "GET"}
        assert "vllm:" not in client.options("/metrics", headers=preflight).text


def test_vllms_own_log_has_no_secret(served):
    said = served[1].read_text()
    assert re.search(r"non-default args: .*https://\*\*\*@models.example", said)
    assert "upSecret" not in said and KEY not in said
