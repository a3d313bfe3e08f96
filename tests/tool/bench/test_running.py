"""bench --url, against mock servers."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from vllm_gfx.bench import results, running
from vllm_gfx.cli import main
from vllm_gfx.smoke.transport import Body, Failure

SMALL = ("--input-tokens", "20", "--output-tokens", "12", "--prompts", "2", "--repeats", "2")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # It needs no vLLM.
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    return lambda *words: CliRunner().invoke(main, ["bench", *words], catch_exceptions=False)


def test_the_figures_come_from_when_each_token_arrived():
    token = b'data: {"choices": [{"text": "a"}]}\n\n'
    end = b'data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 5}}\n\ndata: [DONE]'
    pieces = [(0.25, token[:9]), (0.5, token[9:]), (1.0, token), (2.5, token), (9.0, end)]
    assert running.read(Body(pieces)) == running.Answer(0.5, 0.5, 7, 5)
    with pytest.raises(Failure, match="came at once"):
        running.read(Body([(1.0, token * 5 + end)]))


def stream(*timed, made):
    """Each chunk's time, its text and, where the server says, the count so far."""
    chunks = [
        (seconds, {"choices": [{"text": text}], "usage": {"completion_tokens": count[0]} if count else None})
        for seconds, text, *count in timed
    ]
    chunks.append((9, {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": made}}))
    pieces = [(seconds, f"data: {json.dumps(chunk)}\n\n".encode()) for seconds, chunk in chunks]
    return running.read(Body([*pieces, (9, b"data: [DONE]")]))


@pytest.mark.parametrize(
    ("timed", "made"),
    [
        ([(0, ""), (1, " long"), (1.5, "a"), (2, "b"), (8, "")], 3),
        ([(1, "aaaa"), (3, "aaaa")], 8),
        ([(1, "a"), (3, "aaaa"), (4.5, "aaa")], 8),
        ([(1, "a"), (1, "a"), (1.5, "a")], 3),
        ([(0, "", 0), (1, "a", 3), (2, "", 5), (8, "", 5)], 5),
    ],
    ids=["empty", "batched", "drafted", "held back", "counted"],
)
def test_tokens_are_timed_and_not_chunks(timed, made):
    assert stream(*timed, made=made) == running.Answer(1, 0.5, 7, made)


def test_a_key_goes_only_to_its_own_server(bench, serve, monkeypatch):
    free, first, second = serve(), serve(key="first-key"), serve(key="second-key")
    monkeypatch.setenv("VLLM_API_KEY", "first-key")
    assert bench("--url", free, "--url", first, *SMALL).exit_code == 0
    refused = bench("--url", first, "--url", second, *SMALL)
    assert (refused.exit_code, "one for each --url" in refused.stderr) == (2, True)
    keys = "--api-key", "first-key", "--api-key", "second-key"
    assert bench("--url", first, "--url", second, *keys, *SMALL).exit_code == 0
    seen = [server.keys_seen - {None} for server in serve.servers]
    assert seen == [set(), {"Bearer first-key"}, {"Bearer second-key"}]


def test_a_server_is_measured_with_prompts_that_it_has_never_seen(bench, serve):
    url = serve(key="mock-key")
    for file in ("bench-results.json", "bench-results-2.json"):
        result = bench("--url", f"{url}/v1", "--api-key", "mock-key", *SMALL, "--json")
        assert (result.exit_code, result.stdout) == (0, Path(file).read_text())
        assert "mock-key" not in result.output
        [case] = results.load(Path(file)).cases
        assert [(run.speed.input_tokens, run.speed.output_tokens) for run in case.runs] == [(40, 24)] * 2
    assert len(set(serve.servers[0].prompts)) == 12


def test_two_servers_are_compared_in_one_command(bench, serve):
    result = bench("--url", serve(), "--url", serve(name="other"), *SMALL, "-o", "mine.json", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["b"]["build"]["command"].split()[0]) == (0, "other")
    assert "[3/4] B: server" in result.stderr
    again = CliRunner().invoke(main, ["compare", "mine-a.json", "mine-b.json", "--json"])
    assert again.stdout == result.stdout


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [
        ("innumerate", [], "1 + 1 is not"),
        ("no-usage", [], "no `usage`"),
        ("stops-early", [], "too short to time"),
        ("web-page", [], "not in the OpenAI format"),
        ("hangs", ["--step-timeout", "0.3"], "took over 0.3 s"),
        (None, ["--model", "other"], "it lists ['mock']"),
    ],
)
def test_a_server_that_cannot_be_measured_fails_with_the_reason(bench, serve, fault, flags, message):
    result = bench("--url", serve(fault), *SMALL, *flags)
    assert (result.exit_code, message in result.output) == (1, True), result.output


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("", "either a SUITE"),
        (". --url 127.0.0.1", "either a SUITE"),
        (". --prompts 3", "--prompts is for --url"),
        ("--url 127.0.0.1 --build a", "--build is for a SUITE"),
        ("--url 127.0.0.1 " * 3, "once, or twice"),
    ],
)
def test_a_wrong_call(bench, call, message):
    result = bench(*call.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
