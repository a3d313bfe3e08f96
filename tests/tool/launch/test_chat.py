"""What the plan makes of the parsers that a trial chose, and our template for tools. test_parsers.py has the choice."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import MI50, put
from vllm_gfx import models
from vllm_gfx.trial.verdict import Verdict

TOOLS, REASONING, TEMPLATE = "--tool-call-parser", "--reasoning-parser", "--chat-template"
PREFACE = (Path(models.__file__).with_name("templates") / "tools.jinja").read_text()
TURNS = """{%- if messages[0].role != 'system' %}[system]Be brief.{% endif -%}
{%- for message in messages -%}[{{ message.role }}]
{%- if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content %}{{ part.text or '<image>' }}{% endfor %}{% endif -%}
{%- endfor -%}"""


TAUGHT = Verdict(tool_parser="hermes", reasoning_parser="qwen3", has_grammar=True, template=PREFACE + TURNS)


@pytest.fixture
def plan(host, serve, folder, answering):
    def make(*words, verdict=TAUGHT, files=None, **env):
        answering(lambda _: replace(verdict))
        return serve(host(MI50), "gfx906", folder({}, 1, files), *words, **env)

    return make


def test_the_choice_becomes_flags(plan):
    made = plan()
    assert (made.value(TOOLS), made.value(REASONING)) == ("hermes", "qwen3")
    assert (
        "--enable-auto-tool-choice" in made["argv"]
        and Path(made.value(TEMPLATE)).read_text() == TAUGHT.template
    )


def test_the_users_flags_win(plan):
    own = plan("--tool_call_parser=pythonic", REASONING, "", "--tool-strict-level", "auto")
    assert [own.value(flag) for flag in (TOOLS, REASONING, "--tool-strict-level")] == [None, "", "auto"]
    assert "--enable-auto-tool-choice" in own["argv"]
    assert plan("--no-enable-auto-tool-choice").value(TOOLS) is None


def test_the_plan_says_that_tools_are_off_unless_the_user_turned_them_off(plan):
    verdict = Verdict(no_tools="of a reason")
    assert "because of a reason" in plan(verdict=verdict).finding("no-tools")["message"]
    assert plan("--no-enable-auto-tool-choice", verdict=verdict).ids("warning") == []


def test_a_cache_that_cannot_be_written_turns_tools_off_and_says_so(plan, tmp_path):
    put(tmp_path / "file", "")
    made = plan(XDG_CACHE_HOME=str(tmp_path / "file"))
    assert (made.status, made.ids("warning"), made.value(TOOLS)) == (0, ["no-tools"], None)


def render(template, messages, tools=None):
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], tools, chat_template=template, bos_token="<bos>")[0][0]


WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}
CALL = {"function": {"name": "get_weather", "arguments": {"city": "Paris"}}}
IMAGE = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Is it warm here?"}]}


def test_a_template_that_drops_tools_gets_them_and_is_otherwise_as_it_was():
    template = TAUGHT.template
    assert render(template, [IMAGE]) == render(TURNS, [IMAGE])
    results = [
        {"role": "tool", "content": "20"},
        {"role": "tool", "content": [{"type": "text", "text": "21"}]},
    ]
    called = {"role": "assistant", "content": None, "tool_calls": [CALL, CALL]}
    offer, rest = render(template, [IMAGE, called, *results], [WEATHER]).split("<image>")
    call = f"<tool_call>\n{json.dumps(CALL['function'])}\n</tool_call>"
    assert offer.startswith("[system]Be brief.[user]") and json.dumps(WEATHER) in offer
    assert rest == (
        f"Is it warm here?[assistant]{call}\n{call}"
        "[user]<tool_response>\n20\n</tool_response>\n<tool_response>\n21\n</tool_response>"
    )


SYSTEM = {"role": "system", "content": "Check the weather."}
CALLED = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "20"}


@pytest.mark.parametrize("messages", [[SYSTEM], [SYSTEM, CALLED, RESULT], [CALLED], [SYSTEM, SYSTEM, CALLED]])
def test_tools_are_offered_once_and_before_any_call_with_no_user_turn(messages):
    prompt = render(TAUGHT.template, messages, [WEATHER])
    assert prompt.count(json.dumps(WEATHER)) == prompt.partition("Paris")[0].count(json.dumps(WEATHER)) == 1
    assert prompt.count(SYSTEM["content"]) == messages.count(SYSTEM)


def test_an_image_in_a_result_is_kept():
    template = TAUGHT.template
    prompt = render(template, [IMAGE, CALLED, RESULT, IMAGE | {"role": "tool"}, RESULT], [WEATHER])
    plain = "<tool_response>\n20\n</tool_response>"
    assert prompt.endswith(
        f"[user]{plain}\n<tool_response>\nIs it warm here?\n</tool_response><image>\n{plain}"
    )


def test_a_full_disk_leaves_no_draft_of_a_template(plan, tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert plan().ids("warning") == ["no-tools"]
    assert not list((tmp_path / "cache/vllm-gfx/templates").iterdir())


def test_enforcement_is_claimed_only_where_vllm_has_a_grammar(plan):
    level = "--tool-strict-level"
    assert plan().value(level) == "parameter"
    assert plan(VLLM_ENFORCE_STRICT_TOOL_CALLING="0").value(level) is None
    assert plan(verdict=replace(TAUGHT, has_grammar=False)).value(level) is None


@pytest.mark.parametrize(
    "name", ["config.json", "chat_template.jinja", "model.safetensors.index.json", "tokenizer.json"]
)
def test_a_huge_file_is_refused_unread(plan, name):
    made = plan(files={name: 64})
    assert made.status == 1 and name in made.finding("model-file-too-large")["message"]


def test_a_huge_template_is_refused(plan):
    assert plan(files={"tokenizer_config.json": {"chat_template": "x" * 2**21}}).ids("error") == [
        "model-file-too-large"
    ]
