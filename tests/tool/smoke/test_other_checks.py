"""The checks for models that do not chat, each against a mock server with its fault."""

import pytest

from tool.smoke.test_checks import smoke, with_status

TOPICS = ("France", "read", "anda")


def embedder(vector):
    def route(request, _):
        texts = request["input"]
        return {
            "data": [{"index": at, "embedding": vector(text, len(texts))} for at, text in enumerate(texts)]
        }

    return "/v1/embeddings", route


def reranker(score):
    def route(request, _):
        texts = request["documents"]
        scores = [score(topic(request["query"]) == topic(text), len(texts)) for text in texts]
        results = [{"index": at, "relevance_score": value} for at, value in enumerate(scores)]
        return {"results": sorted(results, key=lambda each: -each["relevance_score"])}

    return "/v1/rerank", route


def topic(text):
    return [float(word in text) for word in TOPICS]


def listener(*texts):
    said = iter(texts)
    return "/v1/audio/transcriptions", lambda _body, _: {"text": next(said, texts[-1])}


def writer(text):
    return "/v1/completions", lambda *_: {"choices": [{"text": text}]}


def pooler(output):
    return "/pooling", lambda request, _: {"data": [{"data": [output(request["input"])]}]}


GREETING = " Hello. How are you doing, today?"
SERVERS = {
    "embedder": (embedder(lambda text, _: [*topic(text), 1]), []),
    "embedder that sees nothing": (embedder(lambda *_: [1, 2]), ["meaning"]),
    "embedder that attends to padding": (embedder(lambda text, count: [*topic(text), count]), ["batching"]),
    "reranker": (reranker(lambda fits, _: float(fits)), []),
    "reranker upside down": (reranker(lambda fits, _: -float(fits)), ["ranking"]),
    "reranker that attends to padding": (reranker(lambda fits, count: fits + count), ["batching"]),
    "Whisper": (listener(GREETING), []),
    "Whisper that hears silence": (listener("Thank you."), ["transcript", "concurrency"]),
    "Whisper that fails in a batch": (listener(GREETING, GREETING, GREETING, "you"), ["concurrency"]),
    "base model": (writer(" Buddy."), []),
    "base model that forgets": (writer(" Felix."), ["continuation"]),
    "classifier": (pooler(len), []),
    "classifier that sees nothing": (pooler(lambda _: 0.5), ["outputs"]),
}


@pytest.mark.parametrize(("route", "failing"), SERVERS.values(), ids=SERVERS)
def test_a_fault_fails_its_own_check_and_a_healthy_model_passes(routed, route, failing):
    routed.routes.update([route])
    result = smoke("--url", routed.url, "--json")
    assert (result.exit_code, list(with_status(result, "failed"))) == (bool(failing), failing)
    assert len(with_status(result, "passed")) + len(failing) > 1
