"""Chooses a model's tool parser and reasoning parser among all of vLLM's, by whether they read what it writes."""

import json
import re
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.renderers import renderer_from_config
from vllm.renderers.chat_utils import ChatTemplateConfig, load_chat_template
from vllm.tool_parsers import ToolParserManager

from vllm_gfx import models
from vllm_gfx.trial.samples import (
    ANSWER,
    ARGUMENTS,
    CALL,
    FUNCTION,
    THOUGHT,
    TOOLS,
    Chat,
    HarmonyChat,
    Reading,
)
from vllm_gfx.trial.verdict import Verdict

PREFACE = Path(models.__file__).with_name("templates") / "tools.jinja"
TAUGHT_CALL = f"<tool_call>\n{json.dumps({'name': FUNCTION, 'arguments': ARGUMENTS})}\n</tool_call>"
"""A call in the form that PREFACE asks for."""
ON, OFF = ({"enable_thinking": each, "thinking": each} for each in (True, False))


def squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


class Chooser:
    def __init__(self, config: Any, arguments: Namespace) -> None:
        self.model_type = config.model_config.hf_config.model_type
        self.renderer = renderer_from_config(config)
        self.renderer.set_chat_template_config(
            ChatTemplateConfig(
                chat_template=load_chat_template(arguments.chat_template),
                chat_template_content_format=arguments.chat_template_content_format,
                default_chat_template_kwargs=arguments.default_chat_template_kwargs,
            )
        )
        self.chat = (HarmonyChat if self.model_type == "gpt_oss" else Chat)(self.renderer)

    def build(self, tools: str | None, reasoning: str | None) -> Any:
        """It raises where the tokenizer lacks what they need, as a start would."""
        return ParserManager.get_parser(
            tools,
            reasoning,
            enable_auto_tools=True,
            model_name=self.renderer.model_config.served_model_name,
            is_harmony=isinstance(self.chat, HarmonyChat),
            tokenizer=self.renderer.tokenizer,
        )

    def read(self, chat: Chat, written: str, tools: str | None, reasoning: str | None) -> Reading | None:
        try:
            return chat.read(self.build(tools, reasoning), written)
        except Exception:  # Most parsers are for another model, and each fails in its own way.
            return None

    def ranked(self, names: Collection[str], field: str) -> tuple[list[str], list[str]]:
        """Many parsers read the same form. First come those of this model, and among the others the common ones."""
        family, kind = models.family_of(self.model_type), squeezed(self.model_type)
        alike = [name for name in names if kind.startswith(squeezed(name)) or squeezed(name).startswith(kind)]
        common = [getattr(each, field) for each in models.table().values()]
        alike.sort(key=lambda name: (name not in common, abs(len(kind) - len(squeezed(name)))))
        own = [name for name in dict.fromkeys([getattr(family, field, ""), *alike]) if name in names]
        others = [
            name for name in dict.fromkeys([*common, *sorted(names)]) if name in names and name not in own
        ]
        return own, others

    def markers(self, name: str) -> tuple[str, str]:
        """What opens a thought for that reasoning parser, and what ends one, as far as it says."""
        try:
            parser = ReasoningParserManager.get_reasoning_parser(name)(self.renderer.tokenizer)
        except Exception:
            return "", ""
        return parser.reasoning_start_str or "", parser.reasoning_end_str or ""

    def thoughts(self, chat: Chat, name: str) -> Iterator[str]:
        """A thought and an answer. Many templates leave past thoughts out, and show only the marker that opens one."""
        if THOUGHT in (written := chat.sample(content=ANSWER, reasoning=THOUGHT)):
            yield written
            return
        start, end = self.markers(name)
        if start and end and chat.text().rstrip().endswith(start.strip()):
            yield f"{THOUGHT}{end}{ANSWER}"
        elif start and end and start.strip() in replace(chat, options=OFF).text():
            yield f"{start}{THOUGHT}{end}{ANSWER}"

    def reasoning_parsers(self) -> Iterator[str]:
        """Many take all before their closing marker for thinking, so a model that never thinks must not get one."""
        on, off = (replace(self.chat, options=each) for each in (ON, OFF))
        has_switch = on.text() != off.text()
        thinking = on if has_switch else self.chat
        own, others = self.ranked(ReasoningParserManager.list_registered(), "reasoning_parser")
        is_open = bool(re.search(r"(?i)<[^/<>\s]*(think|thought|reason)[^<>\s]*>\s*$", self.chat.text()))
        silent = (
            [each for each in (off, self.chat) if each.text() == off.text()] if has_switch else [self.chat]
        )
        for name in [*own, *others] if has_switch or is_open else own:
            try:
                written = next(self.thoughts(thinking, name))
            except Exception:
                continue
            # A template may write an empty thought, which a model that never thinks does not.
            answers = (
                (each, each.sample(content=ANSWER).rpartition(self.markers(name)[1] or "\0")[2])
                for each in silent
            )
            plain = (self.read(each, answer, None, name) for each, answer in answers)
            if self.read(thinking, written, None, name) == (THOUGHT, ANSWER, []) and (
                (is_open and not has_switch) or all(each == ("", ANSWER, []) for each in plain)
            ):
                yield name

    def tool_parser(self, chat: Chat, samples: Sequence[str], reasoning: str | None) -> str | None:
        own, others = self.ranked(ToolParserManager.list_registered(), "tool_parser")
        for name in (*own, *others):
            readings = (self.read(chat, written, name, reasoning) for written in samples)
            if any(each and each[2] == [(FUNCTION, ARGUMENTS)] for each in readings):
                return name
        return None

    def calls(self, chat: Chat, reasoning: str | None) -> list[str]:
        """Some templates write no past calls, and only ask for the form that ours teaches."""
        thought = {"reasoning": THOUGHT} if reasoning else {}
        written = [chat.sample(tool_calls=[CALL], **thought), chat.sample(tool_calls=[CALL])]
        is_asked_for = re.search(r'<tool_call>\s*\{"name"', chat.text())
        samples = [*(each for each in written if FUNCTION in each), *([TAUGHT_CALL] if is_asked_for else [])]
        if reasoning:  # A template that drops the thought also drops the marker that ends it.
            samples += [f"{THOUGHT}{self.markers(reasoning)[1]}{each}" for each in samples]
        return list(dict.fromkeys(samples))

    def with_tools(self) -> Chat | None:
        """A chat with tools. If the template drops them, ours goes before the one that a plain chat would get."""
        if FUNCTION in (chat := replace(self.chat, tools=TOOLS)).text():
            return chat
        if self.renderer.chat_template_config.chat_template or not hasattr(
            self.renderer, "resolve_chat_template"
        ):
            return None
        template = PREFACE.read_text(encoding="utf-8") + self.renderer.resolve_chat_template()
        is_same = replace(self.chat, template=template).text() == self.chat.text()
        return replace(chat, template=template) if is_same else None


def find(chooser: Chooser, tools: str | None, reasoning: str | None, verdict: Verdict) -> None:
    """`tools` and `reasoning` are the user's own, which are kept. An empty `reasoning` asks for none."""
    try:
        chooser.chat.text()
    except Exception:
        verdict.no_tools = "the model has no chat template that works"
        return
    candidates = chooser.reasoning_parsers() if reasoning is None else iter([reasoning])
    verdict.reasoning_parser = next((each for each in candidates if fits(chooser, tools, each)), None) or None
    try:
        chat = chooser.with_tools()
    except Exception:
        chat = None
    if chat is None:
        verdict.no_tools = "the chat template does not take them"
        return
    samples = chooser.calls(chat, verdict.reasoning_parser)
    if tools:
        is_read = any((each := chooser.read(chat, one, tools, None)) and each[2] for one in samples)
        verdict.template = chat.template if is_read else None
    elif found := chooser.tool_parser(chat, samples, verdict.reasoning_parser):
        verdict.tool_parser, verdict.template = found, chat.template
    else:
        verdict.no_tools = "none of vLLM's parsers reads the calls that the chat template writes"


def fits(chooser: Chooser, tools: str | None, reasoning: str) -> bool:
    try:
        chooser.build(tools, reasoning)
    except TypeError:
        return False
    return True


def choose(config: Any, arguments: Namespace, has_reasoning: bool, verdict: Verdict) -> None:
    chooser, tools = Chooser(config, arguments), arguments.tool_call_parser
    reasoning = config.structured_outputs_config.reasoning_parser if has_reasoning else None
    chooser.build(tools, reasoning)
    find(chooser, tools, reasoning, verdict)
    verdict.tool_parser = tools or verdict.tool_parser
    if verdict.tool_parser:
        verdict.no_tools = ""
        verdict.has_grammar = bool(
            ToolParserManager.get_tool_parser(verdict.tool_parser).structural_tag_model
        )
