"""The choice of parsers and templates. The templates are made up, each with the marks of a real one."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from dev.fake_gpu.made_up_host import MI50, RX_7900, STRIX_HALO, put
from dev.setup.workspace import ROOT
from vllm_gfx import models
from vllm_gfx.models import cells

TOOLS, REASONING, TEMPLATE = "--tool-call-parser", "--reasoning-parser", "--chat-template"
JSON = r"""{% if tools %}{{ '<tool_call>\n{"name": ' }}{% endif %}"""
XML = r"{% if tools %}{{ '<tool_call>\n<function=' }}{% endif %}"
SWITCH = "{% if enable_thinking is false %}<think></think>{% endif %}"
PAST_THOUGHTS = """{% set add_generation_prompt = true %}{{ message.split('<think>') }}
{% if add_generation_prompt %}{{ 'assistant<think></think>' }}{% endif %}"""
ALWAYS = r"{% if add_generation_prompt %}{{ 'assistant<think>\n' }}{% endif %}"
TURNS = """{%- if messages[0].role != 'system' %}[system]Be brief.{% endif -%}
{%- for message in messages -%}[{{ message.role }}]
{%- if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content %}{{ part.text or '<image>' }}{% endfor %}{% endif -%}
{%- endfor -%}"""


@pytest.fixture
def plan(host, serve, folder):
    def make(model_type, template=None, *words, files=None, target="gfx906", **env):
        tokenizer = {} if template is None else {"tokenizer_config.json": {"chat_template": template or None}}
        path = folder({"model_type": model_type}, 1, tokenizer | (files or {}))
        return serve(host(MI50), target, path, *words, **env)

    return make


@pytest.mark.parametrize("family", models.table().values(), ids=models.table())
def test_a_family_has_its_parsers(plan, family):
    made = plan(family.model_types[0], target="cpu")
    assert (made.value(TOOLS), made.value(REASONING)) == (family.tool_parser, family.reasoning_parser)
    assert ("--enable-auto-tool-choice" in made["argv"]) == bool(family.tool_parser)


@pytest.mark.parametrize(
    ("model_type", "template", "tools", "reasoning"),
    [
        ("qwen3_moe", JSON + SWITCH, "hermes", "qwen3"),
        ("qwen3_moe", JSON + ALWAYS, "hermes", "qwen3"),
        ("qwen3_moe", JSON + PAST_THOUGHTS, "hermes", None),
        ("qwen3_moe", XML, "qwen3_coder", None),
        ("qwen3_vl", JSON + ALWAYS, "hermes", "deepseek_r1"),
        ("nemotron_h", XML + SWITCH, "qwen3_coder", "nemotron_v3"),
        ("llama", "{{ tools }}<|start_header_id|>ipython", "llama3_json", None),
        ("llama", JSON, "hermes", None),
        ("qwen2", JSON, "hermes", None),
        ("unheard_of", "{{ tools }}<arg_key>" + SWITCH, None, None),
        ("qwen3", "", None, None),
        ("deepseek_v4", "", "deepseek_v4", "deepseek_v4"),
    ],
)
def test_the_template_shows_the_dialect(plan, model_type, template, tools, reasoning):
    made = plan(model_type, template)
    assert (made.value(TOOLS), made.value(REASONING), made.value(TEMPLATE)) == (tools, reasoning, None)


def test_where_a_template_is_found(plan):
    named = [{"name": "default", "template": TURNS}, {"name": "tool_use", "template": XML}]
    assert plan("llama", named).value(TOOLS) == "qwen3_coder"
    assert plan("llama", JSON, files={"chat_template.jinja": XML}).value(TOOLS) == "qwen3_coder"
    mistrals = plan("mistral", TURNS, files={"consolidated.safetensors": 1, "tekken.json": {}})
    assert (mistrals.value(TOOLS), mistrals.value(TEMPLATE)) == ("mistral", None)


def test_an_embedder_gets_no_parser(plan):
    assert plan("qwen3", JSON, files={"modules.json": "[]"}).value(TOOLS) is None
    assert plan("qwen3", JSON, "--runner", "pooling").value(TOOLS) is None


def test_the_users_flags_win(plan, tmp_path):
    own = plan(
        "qwen3", TURNS + SWITCH, "--tool_call_parser=pythonic", REASONING, "", "--tool-strict-level", "auto"
    )
    assert [own.value(flag) for flag in (TOOLS, TEMPLATE, REASONING)] == [None, None, ""]
    assert own.value("--tool-strict-level") == "auto" and "--enable-auto-tool-choice" in own["argv"]
    assert plan("qwen3", JSON, "--no-enable-auto-tool-choice").value(TOOLS) is None
    assert plan("qwen3", JSON + SWITCH, TOOLS, "hf").value(REASONING) is None
    put(tmp_path / "own.jinja", XML)
    templated = plan("llama", TURNS, TEMPLATE, tmp_path / "own.jinja")
    assert (templated.value(TOOLS), templated.value(TEMPLATE)) == ("qwen3_coder", str(tmp_path / "own.jinja"))


def test_a_cache_that_cannot_be_written_turns_tools_off_and_says_so(plan, tmp_path):
    put(tmp_path / "file", "")
    made = plan("llama", TURNS, XDG_CACHE_HOME=str(tmp_path / "file"))
    assert (made.status, made.ids("warning"), made.value(TOOLS)) == (0, ["no-tools"], None)


def render(template, messages, tools=None):
    from transformers.utils.chat_template_utils import render_jinja_template

    return render_jinja_template([messages], tools, chat_template=template, bos_token="<bos>")[0][0]


WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}
CALL = {"function": {"name": "get_weather", "arguments": {"city": "Paris"}}}
PICTURE = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Is it warm here?"}]}


def test_a_template_that_drops_tools_gets_them_and_is_otherwise_as_it_was(plan):
    made = plan("llama", TURNS)
    template = Path(made.value(TEMPLATE)).read_text()
    assert made.value(TOOLS) == "hermes"
    assert render(template, [PICTURE]) == render(TURNS, [PICTURE])
    results = [
        {"role": "tool", "content": "20"},
        {"role": "tool", "content": [{"type": "text", "text": "21"}]},
    ]
    called = {"role": "assistant", "content": None, "tool_calls": [CALL, CALL]}
    offer, rest = render(template, [PICTURE, called, *results], [WEATHER]).split("<image>")
    call = f"<tool_call>\n{json.dumps(CALL['function'])}\n</tool_call>"
    assert offer.startswith("[system]Be brief.[user]") and json.dumps(WEATHER) in offer
    assert rest == (
        f"Is it warm here?[assistant]{call}\n{call}"
        "[user]<tool_response>\n20\n</tool_response>\n<tool_response>\n21\n</tool_response>"
    )


SYSTEM = {"role": "system", "content": "Check the weather."}
CALLED = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "20"}


@pytest.mark.parametrize(("model_type", "own"), [("llama", TURNS), ("gemma3", None)])
@pytest.mark.parametrize("messages", [[SYSTEM], [SYSTEM, CALLED, RESULT], [CALLED], [SYSTEM, SYSTEM, CALLED]])
def test_tools_are_offered_once_and_before_any_call_with_no_user_turn(plan, model_type, own, messages):
    prompt = render(Path(plan(model_type, own).value(TEMPLATE)).read_text(), messages, [WEATHER])
    assert prompt.count(json.dumps(WEATHER)) == prompt.partition("Paris")[0].count(json.dumps(WEATHER)) == 1
    assert prompt.count(SYSTEM["content"]) == messages.count(SYSTEM)


def test_an_image_in_a_result_is_kept(plan):
    template = Path(plan("llama", TURNS).value(TEMPLATE)).read_text()
    prompt = render(template, [PICTURE, CALLED, RESULT, PICTURE | {"role": "tool"}, RESULT], [WEATHER])
    plain = "<tool_response>\n20\n</tool_response>"
    assert prompt.endswith(
        f"[user]{plain}\n<tool_response>\nIs it warm here?\n</tool_response><image>\n{plain}"
    )


def test_a_full_disk_leaves_no_draft_of_a_template(plan, tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert plan("llama", TURNS).ids("warning") == ["no-tools"]
    assert not list((tmp_path / "cache/vllm-gfx/templates").iterdir())


def test_enforcement_is_claimed_only_where_vllm_has_a_grammar(plan):
    level = "--tool-strict-level"
    assert plan("qwen3", JSON).value(level) == "parameter"
    assert plan("qwen3", JSON, VLLM_ENFORCE_STRICT_TOOL_CALLING="0").value(level) is None
    assert [plan("qwen3", JSON, TOOLS, each).value(level) for each in ("gemma4", "mistral")] == [None, None]


@pytest.mark.parametrize(
    "name", ["config.json", "chat_template.jinja", "model.safetensors.index.json", "tokenizer.json"]
)
def test_a_huge_file_is_refused_unread(plan, name):
    made = plan("llama", JSON, files={name: 64})
    assert made.status == 1 and name in made.finding("model-file-too-large")["message"]


def test_a_huge_template_is_refused(plan):
    assert plan("llama", "tools " + "<|start_header_id|> " * 100_000).ids("error") == ["model-file-too-large"]


def test_gemma3_ends_a_system_turn_that_no_user_follows(plan):
    template = Path(plan("gemma3").value(TEMPLATE)).read_text()
    opening = "<bos><start_of_turn>user\nCheck the weather.<end_of_turn>\n"
    assert render(template, [SYSTEM]) == opening
    answer = {"role": "assistant", "content": "Warm."}
    assert render(template, [SYSTEM, answer]) == f"{opening}<start_of_turn>model\nWarm.<end_of_turn>\n"


def test_gemma3_with_no_template_of_its_own(plan):
    template = Path(plan("gemma3").value(TEMPLATE)).read_text()
    assert render(template, [{"role": "system", "content": "Be brief."}, PICTURE]) == (
        "<bos><start_of_turn>user\nBe brief.\n\n<start_of_image>Is it warm here?<end_of_turn>\n"
    )
    assert "get_weather" in render(template, [PICTURE], [WEATHER])


@pytest.mark.parametrize(
    ("recipe", "cards", "shape", "gib"),
    [
        ("gfx906/daily", [MI50], "Qwen3.5-35B-A3B", 23),
        ("gfx906/daily-two-cards", [MI50, MI50], "Qwen3.5-27B", 29),
        ("gfx1100/daily", [RX_7900], "Qwen3.5-27B", 9),
        ("gfx1151/daily", [replace(STRIX_HALO, gtt_gib=110)], "Qwen3.5-35B-A3B", 23),
    ],
)
def test_a_daily_recipe_has_tools_thinking_and_a_long_context(host, serve, folder, recipe, cards, shape, gib):
    """A made-up checkpoint of its family stands in for the recipe's own."""
    config = {**cells.shape(shape).config, "quantization_config": {"quant_method": "gptq", "bits": 4}}
    path = folder(config, gib, {"chat_template.jinja": XML + SWITCH})
    made = serve(host(*cards), recipe.split("/")[0], path, "--config", ROOT / f"recipes/{recipe}.yaml")
    assert (made.status, made.ids("warning"), len(made["gpus"])) == (0, [], len(cards))
    assert [made.value(flag) for flag in (TOOLS, REASONING, "--max-model-len")] == [
        "qwen3_coder",
        "qwen3",
        "auto",
    ]
