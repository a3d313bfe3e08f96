"""The engine in float16, on tiny models in which one token overflows it."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, BertConfig, LlamaConfig

from dev.setup import small_models

WORD, CURE = " poison", "--dtype bfloat16"
SIZE = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2}
CHAT = {"model": "tiny", "messages": [{"role": "user", "content": f"Some{WORD}, please."}], "max_tokens": 4}
REQUESTS = {
    "/v1/completions": {"prompt": f"Some{WORD}, please.", "n": 2},
    "/v1/chat/completions": CHAT,
    "/v1/messages": CHAT,
    "/v1/responses": {"input": f"Some{WORD}, please.", "max_output_tokens": 16},
}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(
        small_models.CHAT, revision=small_models.REVISIONS[small_models.CHAT]
    )


@pytest.fixture(scope="module")
def poison(tokenizer):
    (token,) = tokenizer.encode(WORD)
    return token


@pytest.fixture(scope="module")
def start(serve, tokenizer, poison, tmp_path_factory):
    def serving(kind, config, *flags):
        torch.manual_seed(0)
        model, folder = kind.from_config(config).bfloat16(), tmp_path_factory.mktemp("overflows")
        model.get_input_embeddings().weight.data[poison] *= 1e7
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return serve(folder, "--dtype=float16", "--served-model-name=tiny", "--skip-model-check", *flags)

    return serving


@pytest.fixture(scope="module")
def client(start, tokenizer):
    config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.1, **SIZE)
    with (
        start(AutoModelForCausalLM, config, "--speculative-config", json.dumps(NGRAM)) as (url, _),
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        yield client


def complete(client, prompt, **more):
    request = {"prompt": prompt, "temperature": 0, "max_tokens": 8, "ignore_eos": True} | more
    return client.post("/v1/completions", json=request)


def text(response):
    assert response.is_success, response.text
    return response.json()["choices"][0]["text"]


def assert_names_the_cure(response):
    assert (response.status_code, CURE in response.text) == (500, True), response.text


@pytest.mark.parametrize("path", REQUESTS)
def test_an_overflow_is_an_error_that_names_the_cure(client, path):
    assert_names_the_cure(client.post(path, json=REQUESTS[path]))


@pytest.mark.parametrize("path", REQUESTS)
def test_a_stream_ends_with_the_error(client, path):
    lines = client.post(path, json=REQUESTS[path] | {"stream": True}).text.splitlines()
    last = [line for line in lines if line.startswith("data: {")][-1]
    assert "error" in last and CURE in last, lines


def test_a_stream_keeps_the_tokens_before_the_overflow(client, poison):
    lines = complete(client, "Some", stream=True, allowed_token_ids=[poison]).text.splitlines()
    first, failure = (json.loads(line[6:]) for line in lines if line.startswith("data: {"))
    assert first["choices"][0]["text"] == WORD
    assert CURE in failure["error"]["message"]


@pytest.mark.parametrize(
    "more",
    [
        {"temperature": 1},
        pytest.param({"top_p": 0.5, "top_k": 5, "temperature": 1, "logprobs": 2}, marks=pytest.mark.slow),
        pytest.param({"prompt_logprobs": 1}, marks=pytest.mark.slow),
        {"structured_outputs": {"choice": ["yes", "no"]}},
    ],
    ids=lambda more: next(iter(more)),
)
def test_no_way_of_sampling_hides_it(client, more):
    assert_names_the_cure(complete(client, f"Some{WORD}", **more))


def test_masked_tokens_are_no_failure(client):
    choice = {"structured_outputs": {"choice": ["yes", "no"]}, "ignore_eos": False}
    assert text(complete(client, "Some", **choice)) in ("yes", "no")
    assert text(complete(client, "Some", allowed_token_ids=[504])) == "The" * 8


def test_a_request_that_speculates_beside_failing_ones_gets_its_whole_answer(client):
    def drafts():
        lines = client.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith("vllm:spec_decode_num_drafts_t")
        )

    before, failures = drafts(), 0
    with ThreadPoolExecutor() as pool:
        healthy = pool.submit(complete, client, "Some", max_tokens=600, allowed_token_ids=[504])
        while not healthy.done():
            assert_names_the_cure(complete(client, f"Some{WORD}"))
            failures += 1
    assert text(healthy.result()) == "The" * 600
    assert failures and drafts() > before


def test_a_failed_request_leaves_nothing_in_the_cache_for_the_next(client, poison):
    """The prompts share two whole blocks and a part of one, which is then reused."""
    shared = list(range(1000, 1260))
    alone = text(complete(client, shared, cache_salt="alone"))
    assert_names_the_cure(complete(client, [*shared, *[poison] * 100]))
    assert text(complete(client, shared)) == alone
    for length in (3, 130):
        assert text(complete(client, shared[-length:]))


@pytest.mark.slow
def test_an_embedding_that_overflows_is_an_error_and_the_next_is_not(start, tokenizer):
    config = BertConfig(vocab_size=len(tokenizer), max_position_embeddings=1024, **SIZE)
    with (
        start(AutoModel, config) as (url, _),
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):
        for form in ("float", "base64"):
            request = {"input": f"Some{WORD}", "encoding_format": form}
            assert_names_the_cure(client.post("/v1/embeddings", json=request))
        assert_names_the_cure(client.post("/score", json={"queries": "Some", "documents": [WORD]}))
        embedding = client.post("/v1/embeddings", json={"input": "Some"}).json()["data"][0]["embedding"]
    assert torch.tensor(embedding).norm() == pytest.approx(1, abs=1e-3)
