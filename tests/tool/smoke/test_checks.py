"""Each check against a mock server with the fault that it is there to find."""

import json
import socket

import pytest
from click.testing import CliRunner

from vllm_gfx.cli import main
from vllm_gfx.smoke.checks import CHECKS

KEY = "correct-horse-battery"


def smoke(*arguments, **env):
    return CliRunner().invoke(
        main, ["smoke", *arguments], env={"VLLM_API_KEY": None, **env}, catch_exceptions=False
    )


def with_status(result, status):
    checks = json.loads(result.stdout)["checks"]
    return {check["name"]: check["detail"] for check in checks if check["status"] == status}


@pytest.mark.parametrize("kind", [None, "mistral", "tools-optional"])
def test_a_healthy_server_passes_every_check(serve, kind):
    result = smoke("--url", serve(kind), "--json")
    assert result.exit_code == 0
    assert list(with_status(result, "passed")) == ["ready", *CHECKS]
    assert json.loads(result.stdout)["ok"] is True


@pytest.mark.parametrize(
    ("fault", "check", "detail"),
    [
        ("wrong", "known-answers", "Lyon"),
        ("right-then-stuck", "known-answers", "'!' comes 20 times"),
        ("stutter", "repetition", "' sea' comes 20 times"),
        ("nan", "logprobs", "logprob nan"),
        ("null", "logprobs", "logprob nan"),
        ("minus-infinity", "logprobs", "-9999"),
        ("positive", "logprobs", "logprob 2.0"),
        ("not-greedy", "logprobs", "not the likeliest"),
        ("no-logprobs", "logprobs", "no logprobs"),
        ("stream-differs", "streaming", "Her dog"),
        ("stream-drops-text", "streaming", "'The is"),
        ("stream-cut", "streaming", "without [DONE]"),
        ("stream-error", "streaming", "the engine is dead"),
        ("crossed", "concurrency", "another request's 'Daisy'"),
        ("leaking", "concurrency", "another request's 'Daisy'"),
        ("one-at-a-time", "concurrency", "HTTP 503"),
        ("tools-off-schema", "tool-call", "does not follow the tool's schema"),
        ("tools-unparsed", "tool-call", "but the answer is '<tool_call>get_weather'"),
        ("tools-silent", "tool-call", "but the answer is 'I cannot.'"),
        ("web-page", "ready", "not in the OpenAI format"),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(serve, fault, check, detail):
    result = smoke("--url", serve(fault), "--json")
    failed = with_status(result, "failed")
    assert (result.exit_code, list(failed)) == (1, [check])
    assert detail in failed[check]


def test_a_tool_call_is_checked_where_tools_are_on(serve):
    passed = with_status(smoke("--url", serve("tools"), "--json"), "passed")
    assert passed["tool-call"] == 'get_weather({"city": "Paris"})'
    assert "No tool call was checked: the server has tools off" in smoke("--url", serve()).stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_socks_proxy_does_not_matter_on_this_machine(serve, host):
    proxy, url = serve().replace("http", "socks5"), serve().replace("127.0.0.1", host)
    assert smoke("--url", url, all_proxy=proxy, no_proxy=None, NO_PROXY=None).exit_code == 0


def test_rounding_that_swaps_two_equally_likely_tokens_is_no_fault(serve):
    result = smoke("--url", serve("tie"), "--json")
    assert result.exit_code == 0
    assert "tie" in with_status(result, "passed")["streaming"]


def test_empty_answers_pass_no_check(serve):
    assert list(with_status(smoke("--url", serve("empty"), "--json"), "failed")) == list(CHECKS)


def test_endless_exclamation_marks_come_with_their_cure(serve):
    result = smoke("--url", serve("exclaims"))
    assert result.exit_code == 1
    assert "'!' comes 48 times" in result.output
    assert "TRITON_ATTN" in result.output


@pytest.mark.parametrize(("fault", "check"), [("hangs", "known-answers"), ("trickles", "streaming")])
def test_a_hang_fails_once_and_skips_the_rest(serve, fault, check):
    result = smoke("--url", serve(fault), "--json", "--request-timeout", "2")
    assert result.exit_code == 1
    assert with_status(result, "failed") == {check: "no whole answer in 2 s; see --request-timeout"}
    assert "concurrency" in with_status(result, "skipped")


def test_a_closed_port_fails_and_passes_nothing():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        result = smoke("--url", f"127.0.0.1:{ours.getsockname()[1]}", "--json")
    assert result.exit_code == 1
    assert list(with_status(result, "skipped")) == list(CHECKS)


@pytest.mark.parametrize("form", ["http://{}/", "http://{}/v1", " {} ", "HTTP://{}/v1/chat/completions"])
def test_an_address_as_users_type_it(serve, form):
    assert smoke("--url", form.format(serve().removeprefix("http://"))).exit_code == 0


def test_loopback_is_not_sent_to_a_proxy(serve):
    assert smoke("--url", serve(), http_proxy=serve("web-page"), no_proxy=None, NO_PROXY=None).exit_code == 0


def test_a_named_model_must_be_served(serve):
    url = serve()
    assert smoke("mock", "--url", url).exit_code == 0
    assert "it lists ['mock']" in with_status(smoke("other", "--url", url, "--json"), "failed")["ready"]


def test_the_key_comes_from_the_flag_or_the_environment(serve):
    url = serve(key=KEY)
    assert smoke("--url", url, "--api-key", KEY).exit_code == 0
    assert smoke("--url", url, VLLM_API_KEY=f"{KEY}\r\n").exit_code == 0
    assert "$VLLM_API_KEY" in with_status(smoke("--url", url, "--json"), "failed")["ready"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_key_is_not_shown_even_if_the_server_echoes_it(serve, flags):
    result = smoke("--url", serve("echoes-key", key=KEY), "--api-key", KEY, *flags)
    assert "I dislike ***" in result.output
    assert KEY not in result.output and "[2J" not in result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--url", ""], "give an address"),
        (["--url", "ftp://127.0.0.1"], "give an address"),
        (["--url", "127.0.0.1:port"], "give an address"),
        (["--url", "127.0.0.1:99999"], "give an address"),
        (["--url", "127.0.0.1", "--dtype", "half"], "starts no server"),
        (["--port=8000"], "drop --port"),
        (["--startup-timeout", "0"], "--startup-timeout"),
        (["--api-key", "clé"], "ASCII"),
        (["--log", "/no/such/folder/log"], "cannot write"),
    ],
)
def test_a_wrong_call(arguments, message):
    result = smoke(*arguments)
    assert result.exit_code == 2
    assert message in result.output
