"""scripts/serve with no model named."""

import json
import os
from functools import partial

import anthropic
import httpx
import openai
import pytest
from click.testing import CliRunner

from dev.setup import debian
from dev.setup.small_models import CHAT, EMBEDDER, REVISIONS
from dev.setup.workspace import ROOT
from vllm_gfx.cli import main
from vllm_gfx.smoke import server
from vllm_gfx.smoke.checks import CHECKS

ASKED = [{"role": "user", "content": "How warm is it in Paris?"}]
# No model would guess these values, so only a grammar can make it give them.
SCHEMA = {
    "type": "object",
    "properties": {"station": {"type": "string", "enum": ["x7", "q9"]}},
    "required": ["station"],
    "additionalProperties": False,
}
CALLS = [{"station": "x7"}, {"station": "q9"}]


@pytest.fixture(scope="module")
def served(serve):
    with serve("--revision", REVISIONS[CHAT]) as url_and_log:
        yield url_and_log


def test_the_official_client_gets_paris(served):
    url, _ = served
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        reply = client.chat.completions.create(
            model=CHAT,
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_tokens=16,
        )
    assert "Paris" in reply.choices[0].message.content


@pytest.mark.parametrize("strict", [{}, {"strict": True}])
def test_openais_client_gets_a_named_call_that_follows_its_schema(served, strict):
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA, **strict}}]
    named = {"type": "function", "function": {"name": "get_weather"}}
    with openai.OpenAI(base_url=f"{served[0]}/v1", api_key="unused") as client:
        ask = partial(client.chat.completions.create, model=CHAT, tools=tools, temperature=0)
        reply = ask(messages=ASKED, tool_choice=named, max_tokens=48)
        call = reply.choices[0].message.tool_calls[0]
        result = {"role": "tool", "tool_call_id": call.id, "content": "20 degrees"}
        later = ask(messages=[*ASKED, reply.choices[0].message, result], max_tokens=1)
    assert call.function.name == "get_weather" and json.loads(call.function.arguments) in CALLS
    assert (
        later.usage.prompt_tokens > reply.usage.prompt_tokens > 100
    )  # The model was shown the tool and its result.


@pytest.mark.parametrize("strict", [{}, {"strict": True}])
def test_anthropics_client_gets_one_too(served, strict):
    with anthropic.Anthropic(base_url=served[0], api_key="unused") as client:
        reply = client.messages.create(
            model=CHAT,
            messages=ASKED,
            tools=[{"name": "get_weather", "input_schema": SCHEMA, **strict}],
            tool_choice={"type": "tool", "name": "get_weather"},
            max_tokens=48,
            extra_body={"temperature": 0},
        )
    [call] = [block for block in reply.content if block.type == "tool_use"]
    assert call.name == "get_weather" and call.input in CALLS


def post(served, path, **body):
    return httpx.post(served[0] + path, json={"model": CHAT, **body}, timeout=600, trust_env=False)


@pytest.mark.parametrize(
    "loose",
    [
        {"type": "string", "pattern": r"\b\w+\b"},
        {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        {"type": "string", "enum": []},
        {"$ref": "#/components/schemas/City"},
        {"type": "int"},
    ],
)
def test_a_schema_that_no_grammar_holds_is_refused_only_if_it_is_strict(served, loose):
    def status(**strict):
        function = {"name": "f", "parameters": {"type": "object", "properties": {"a": loose}}, **strict}
        tools = [{"type": "function", "function": function}]
        return post(served, "/v1/chat/completions", messages=ASKED, tools=tools, max_tokens=1).status_code

    assert (status(), status(strict=True)) == (200, 400)


def test_the_other_tools_keep_their_grammar(served):
    schemas = {"f": {"type": "object", "properties": {"a": {"type": "int"}}}, "get_weather": SCHEMA}
    tools = [{"type": "function", "function": {"name": n, "parameters": each}} for n, each in schemas.items()]
    named = {"type": "function", "function": {"name": "get_weather"}}
    asked = {"messages": ASKED, "tools": tools, "tool_choice": named, "max_tokens": 48, "temperature": 0}
    [call] = post(served, "/v1/chat/completions", **asked).json()["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) in CALLS


def test_a_limit_on_output_is_lowered_to_what_the_context_leaves(served):
    def complete(length):
        return post(served, "/v1/completions", prompt=[504] * length, max_tokens=32000, ignore_eos=True)

    assert complete(1022).json().get("usage", {}).get("completion_tokens") == 2
    for refused in map(complete, (1024, 1025)):
        assert refused.status_code == 400 and "maximum context length" in refused.text
    refused = post(served, "/v1/responses", input="Hello. " * 1000)
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "context_length_exceeded")
    brief = {"temperature": 0, "messages": ASKED, "max_tokens": 32000}
    assert post(served, "/v1/messages", stop_sequences=[" "], **brief).is_success
    assert post(served, "/v1/chat/completions", stop=" ", **brief).is_success
    assert post(served, "/v1/responses", input="Hello", max_output_tokens=32000, stop=" ").is_success


@pytest.mark.slow
def test_it_shares_one_address_with_an_embedder(served, serve, tmp_path):
    haproxy = debian.unpack("haproxy", ["haproxy"], ["usr/sbin/haproxy"]) / "usr/sbin/haproxy"
    address = f"{server.LOOPBACK}:{server.free_port()}"
    with (
        serve(EMBEDDER, "--revision", REVISIONS[EMBEDDER], small=[]) as (embedder, _),
        (tmp_path / "log").open("wb") as log,
    ):
        places = {"ADDRESS": address, "CHAT_ADDRESS": served[0], "EMBED_ADDRESS": embedder}
        env = os.environ | {name: url.removeprefix("http://") for name, url in places.items()}
        with (
            server.guarded([haproxy, "-f", ROOT / "recipes/cpu/haproxy.cfg"], log, env) as router,
            openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=8) as client,
        ):
            assert [model.id for model in client.models.list()] == [CHAT, EMBEDDER], router.poll()
            assert len(client.embeddings.create(model=EMBEDDER, input="Paris").data[0].embedding) == 384
            assert client.chat.completions.create(model=CHAT, messages=ASKED, max_tokens=2).model == CHAT
            assert httpx.get(f"http://{address}/v1/models", headers={"Host": "a.example"}).status_code == 403


def test_smoke_passes_and_explain_finds_nothing_in_the_log(served):
    url, log = served
    smoke = CliRunner().invoke(main, ["smoke", "--url", url, "--json"], catch_exceptions=False)
    statuses = {check["name"]: check["status"] for check in json.loads(smoke.stdout)["checks"]}
    assert statuses == dict.fromkeys(["ready", *CHECKS, "tool-call"], "passed"), smoke.output
    assert "/v1/chat/completions" in log.read_text()
    explain = CliRunner().invoke(main, ["explain", str(log)], catch_exceptions=False)
    assert explain.exit_code == 0, explain.output


def test_bench_measures_it_while_it_runs(served, tmp_path):
    load = ["--input-tokens=16", "--output-tokens=6", "--prompts=2", "--repeats=1"]
    call = ["bench", "--url", served[0], *load, "-o", str(tmp_path / "file"), "--json"]
    [run] = json.loads(CliRunner().invoke(main, call, catch_exceptions=False).stdout)["cases"][0]["runs"]
    assert (run["error"], run["speed"]["input_tokens"], run["speed"]["output_tokens"]) == (None, 32, 12)


@pytest.mark.parametrize(("host", "status"), [("localhost:8000", 200), ("page.example:8000", 403)])
def test_it_answers_only_to_local_names(served, host, status):
    assert httpx.get(f"{served[0]}/v1/models", headers={"Host": host}, trust_env=False).status_code == status
