"""The choice of parsers by the real engine. The real templates are those in vLLM's source."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from dev.fake_gpu.mock_host import MI50
from dev.setup import source
from dev.setup.engine import media
from dev.setup.wheels import SITE_PACKAGES
from tool.launch import mock_tokenizer
from vllm_gfx.trial.process import run as run_trial
from vllm_gfx.trial.verdict import Question

TOOLS, REASONING, TEMPLATE = "--tool-call-parser", "--reasoning-parser", "--chat-template"
EXAMPLE, FOR_TESTS = "examples/tool_chat_template_{}.jinja", "rust/src/chat/tests/templates/{}.jinja"
ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "muse_glimmer": "MuseGlimmerForConditionalGeneration",
    "llava": "LlavaForConditionalGeneration",
    "deepseek_v4": "DeepseekV4ForCausalLM",
    "gpt_oss": "GptOssForCausalLM",
}
CHATML = """{%- for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor -%}
{%- if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""
slow = pytest.mark.slow


@pytest.fixture(scope="session")
def real():
    tree = source.sdist()
    return lambda name: (tree / name).read_text()


@pytest.fixture(scope="session")
def stock():
    return [str(source.with_patches([])), str(media() / SITE_PACKAGES)]


@pytest.fixture
def plan(host, serve, folder, engine):
    """A front end builds no model."""

    def make(model_type, template, *words, stop="<|im_end|>", files=None):
        config = {"architectures": [ARCHITECTURES[model_type]], "model_type": model_type, "dtype": "bfloat16"}
        path = folder(config, files=mock_tokenizer.files(template, stop) | (files or {}))
        return serve(host(MI50), "gfx906", path, "--data-parallel-size-local=0", *words)

    return make


def parsers(made):
    return made.value(TOOLS), made.value(REASONING)


@pytest.mark.parametrize(
    ("model_type", "template", "stop", "expected"),
    [
        ("qwen3", FOR_TESTS.format("qwen3"), "<|im_end|>", ("hermes", "qwen3")),
        ("qwen3", FOR_TESTS.format("qwen35"), "<|im_end|>", ("qwen3_coder", "qwen3")),
        ("muse_glimmer", EXAMPLE.format("muse_glimmer"), "<|eot|>", ("muse_glimmer", "muse_glimmer")),
        pytest.param("qwen3", EXAMPLE.format("qwen3coder"), "<|im_end|>", ("qwen3_coder", None), marks=slow),
        pytest.param(
            "llama", EXAMPLE.format("llama3.1_json"), "<|eot_id|>", ("llama3_json", None), marks=slow
        ),
        pytest.param("mistral", EXAMPLE.format("mistral"), "</s>", ("mistral", None), marks=slow),
        pytest.param("qwen2", EXAMPLE.format("gemma4"), "<turn|>", ("gemma4", "gemma4"), marks=slow),
        pytest.param("qwen2", EXAMPLE.format("apertus"), "</s>", ("apertus", None), marks=slow),
        pytest.param(
            "qwen2", EXAMPLE.format("llama4_pythonic"), "<|eot|>", ("llama4_pythonic", None), marks=slow
        ),
    ],
)
def test_a_parser_reads_what_the_template_writes(plan, real, model_type, template, stop, expected):
    made = plan(model_type, real(template), stop=stop)
    assert (parsers(made), made.value(TEMPLATE), made.ids("warning")) == (expected, None, [])


@pytest.mark.parametrize("model_type", ["mistral", pytest.param("llama", marks=slow)])
def test_a_fine_tune_gets_the_parser_of_its_template_and_not_of_its_family(plan, real, model_type):
    named = [
        {"name": "default", "template": CHATML},
        {"name": "tool_use", "template": real(EXAMPLE.format("hermes"))},
    ]
    made = plan(model_type, named)
    assert (parsers(made), made.value("--tool-strict-level")) == (("hermes", None), "parameter")


@slow
def test_a_model_whose_prompts_vllm_builds_with_code(plan):
    made = plan("deepseek_v4", "<think></think>", stop="<｜end▁of▁sentence｜>")  # noqa: RUF001
    assert (parsers(made), made.value(TEMPLATE)) == (("deepseek_v4", "deepseek_v4"), None)


def test_gpt_oss_gets_the_parsers_that_read_harmony_whatever_its_template(plan):
    made = plan("gpt_oss", None)
    assert (parsers(made), made.value(TEMPLATE), made.ids("warning")) == (
        ("openai", "openai_gptoss"),
        None,
        [],
    )


@slow
def test_mistrals_own_tokenizer(plan):
    tekken = Path(importlib.util.find_spec("mistral_common").origin).with_name("data") / "tekken_240911.json"
    made = plan("mistral", CHATML, "--tokenizer-mode=mistral", files={"tekken.json": tekken.read_text()})
    assert (parsers(made), made.value(TEMPLATE)) == (("mistral", None), None)


def test_a_model_that_never_thinks_gets_no_reasoning_parser(plan, real):
    """Its template still writes past thoughts, as that of Qwen3-Instruct does."""
    template = real(FOR_TESTS.format("qwen3")).replace("enable_thinking", "never_set")
    assert parsers(plan("qwen3", template)) == ("hermes", None)


@slow
def test_a_model_that_always_thinks_gets_one(plan):
    assert plan("qwen2", CHATML.replace("assistant\n", "assistant\n<think>\n") + "{# </think> #}").value(
        REASONING
    )


@slow
def test_a_template_that_only_asks_for_calls_gets_their_parser(plan):
    asking = '{{ tools }} Write <tool_call>\n{"name": NAME, "arguments": ARGUMENTS}\n</tool_call>.'
    assert parsers(plan("llama", asking + CHATML)) == ("hermes", None)


def test_the_plan_says_where_tools_stay_off(plan):
    made = plan(
        "llama", "{{ tools }}{% for m in messages %}{{ m.content }}{{ m.tool_calls | length }}{% endfor %}"
    )
    assert parsers(made) == (None, None) and "none of vLLM's parsers" in made.finding("no-tools")["message"]


def test_tools_are_added_to_the_processors_template_and_not_to_the_tokenizers(plan):
    own = "{% for m in messages %}{% for c in m['content'] %}{{ c['text'] or '<image>' }}{% endfor %}{% endfor %}"
    processor = {"image_processor_type": "CLIPImageProcessor", "processor_class": "LlavaProcessor"}
    files = {"preprocessor_config.json": processor, "chat_template.json": {"chat_template": own}}
    made = plan("llava", "TEXT ONLY" + CHATML, files=files)
    assert made.value(TOOLS) == "hermes" and Path(made.value(TEMPLATE)).read_text().endswith(own)


def test_a_parser_of_the_users_that_would_end_the_start_is_refused(plan):
    error = plan("mistral", CHATML, TOOLS, "mistral").finding("flag-unsupported")
    assert "cannot be used with the tokenizer" in error["message"]


@slow
def test_a_template_of_the_users_is_read_and_never_changed(plan, real, tmp_path):
    (own := tmp_path / "own.jinja").write_text(real(EXAMPLE.format("qwen3coder")))
    assert plan("llama", CHATML, TEMPLATE, own).value(TOOLS) == "qwen3_coder"
    own.write_text(CHATML)
    made = plan("llama", CHATML, TEMPLATE, own)
    assert (made.value(TEMPLATE), made.value(TOOLS), made.ids("warning")) == (str(own), None, ["no-tools"])


@slow
def test_an_embedder_gets_no_parser(plan):
    made = plan("qwen3", CHATML, "--runner=pooling")
    assert (parsers(made), made.ids("warning")) == ((None, None), [])


@slow
def test_an_unpatched_vllm_chooses_in_the_same_way(folder, real, session_environment, stock):
    """It has no compiled extensions here, which must not count against the model."""
    config = {"architectures": [ARCHITECTURES["qwen3"]], "model_type": "qwen3", "dtype": "bfloat16"}
    path = folder(config, files=mock_tokenizer.files(real(FOR_TESTS.format("qwen3"))))
    env = session_environment | {"PYTHONPATH": os.pathsep.join([*stock, session_environment["PYTHONPATH"]])}
    found, has_ended = run_trial(
        [sys.executable, "-m", "vllm_gfx.trial"], Question("gfx1100", str(path)), env, print
    )
    assert has_ended and (found.tool_parser, found.reasoning_parser, found.refusal) == ("hermes", "qwen3", "")
    assert "extensions did not load" in found.unchecked[-1]
