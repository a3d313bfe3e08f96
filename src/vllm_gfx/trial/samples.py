"""What a model would write, taken from its own chat template, and what one of vLLM's parsers makes of that."""

import json
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from openai_harmony import Conversation, RenderConversationConfig, Role
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.parser import harmony_utils as harmony

FUNCTION, ARGUMENTS = "get_weather", {"city": "Paris"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": FUNCTION, "description": "The forecast.", "parameters": SCHEMA}}
]
THOUGHT, ANSWER = "Let me see.", "It is warm."
QUESTION = {"role": "user", "content": "Is it warm in Paris?"}
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": FUNCTION, "arguments": json.dumps(ARGUMENTS)},
}
Reading = tuple[str, str, list[tuple[str, Any]]]
"""The thought, the answer and the calls."""


def common_start(first: str, second: str) -> str:
    return first[: sum(1 for _ in takewhile(bool, map(operator.eq, first, second)))]


@dataclass(frozen=True)
class Chat:
    """A request with one question."""

    renderer: Any
    tools: Sequence[Any] | None = None
    options: Mapping[str, Any] | None = None
    """For the template."""
    template: str | None = None

    def request(self, *replies: Mapping[str, Any]) -> Any:
        return ChatCompletionRequest(
            messages=[QUESTION, *replies],
            add_generation_prompt=not replies,
            chat_template=self.template,
            chat_template_kwargs=dict(self.options or {}),
            **({"tools": self.tools} if self.tools else {}),
        )

    def parameters(self, request: Any) -> Any:
        tools = [tool.model_dump() for tool in request.tools] if request.tools else None
        given = {"tools": tools, "tokenize": self.renderer.is_mistral_tokenizer}
        return self.renderer.resolve_chat_params(request.build_chat_params(), template_kwargs=given)

    def text(self, *replies: Mapping[str, Any]) -> str:
        """The prompt, or the whole conversation where there are replies."""
        request = self.request(*replies)
        prompt = self.renderer.render_messages(request.messages, self.parameters(request))[1]
        if "prompt" in prompt:
            return str(prompt["prompt"])
        return str(self.renderer.tokenizer.decode(prompt["prompt_token_ids"], skip_special_tokens=False))

    def after_prompt(self, *replies: Mapping[str, Any]) -> str:
        """What the template writes for the replies, up to the token at which the model would stop."""
        prompt, whole = self.text(), self.text(*replies)
        shared = common_start(prompt, whole)
        if QUESTION["content"] not in shared:  # Some templates move their instructions to the last turn.
            prompt, whole = (each.rpartition(QUESTION["content"])[2] for each in (prompt, whole))
            shared = common_start(prompt, whole)
        written = whole[len(shared if shared == prompt else re.sub(r"[<\[][^\s>\]]*$", "", shared)) :]
        for stop in self.stops():
            written = written.partition(stop)[0]
        return written

    def tokens(self, text: str) -> list[int]:
        return list(self.renderer.tokenizer.encode(text, add_special_tokens=False))

    def stops(self) -> list[str]:
        tokenizer = self.renderer.tokenizer
        more = self.renderer.model_config.try_get_generation_config().get("eos_token_id") or []
        numbers = [tokenizer.eos_token_id, *(more if isinstance(more, list) else [more])]
        texts = (tokenizer.decode([each], skip_special_tokens=False) for each in numbers if each is not None)
        return list(filter(None, texts))

    def sample(self, **message: Any) -> str:
        """The model's turn for that message, or nothing where the template does not take it."""
        reply = {"role": "assistant", "content": "", **message}
        result = {"role": "tool", "tool_call_id": CALL["id"], "content": "20"}
        for replies in ([reply], [reply, result if "tool_calls" in message else QUESTION]):
            try:
                written = self.after_prompt(*replies)
                ending = self.after_prompt(
                    {"role": "assistant", "content": ANSWER}, *[QUESTION][: len(replies) - 1]
                )
            except Exception:  # A template may raise anything. Mistral's takes no last turn of the model's.
                continue
            return written.removesuffix(ending.partition(ANSWER)[2])
        return ""

    def read(self, parser_type: Any, written: str) -> Reading:
        """As the server does it for a whole answer."""
        request, tokenizer = self.request(), self.renderer.tokenizer
        parser = parser_type(
            tokenizer,
            request.tools,
            model_config=self.renderer.model_config,
            chat_template_kwargs=self.parameters(request).chat_template_kwargs,
        )
        parser.set_prompt_token_ids(self.tokens(self.text()))
        request = parser.adjust_request(request=request)
        tokens = self.tokens(written)
        for token in set(tokens) if request.skip_special_tokens else ():
            if not tokenizer.decode([token], skip_special_tokens=True):
                written = written.replace(tokenizer.decode([token], skip_special_tokens=False), "")
        thought, answer, calls = parser.parse(written, request, bool(self.tools), tokens)
        called = [(call.name, json.loads(call.arguments)) for call in calls or ()]
        return (thought or "").strip(), (answer or "").strip(), called


class HarmonyChat(Chat):
    """For gpt-oss, vLLM uses the Harmony library in place of the model's template and tokenizer."""

    def text(self, *replies: Mapping[str, Any]) -> str:
        request, encoding = self.request(*replies), harmony.get_encoding()
        messages = [
            harmony.get_developer_message(tools=request.tools),
            *harmony.parse_chat_inputs_to_harmony_messages([QUESTION, *replies]),
        ]
        conversation = Conversation.from_messages(messages)
        if replies:
            whole = RenderConversationConfig(auto_drop_analysis=False)
            return str(encoding.decode(encoding.render_conversation_for_training(conversation, whole)))
        return str(encoding.decode(encoding.render_conversation_for_completion(conversation, Role.ASSISTANT)))

    def tokens(self, text: str) -> list[int]:
        return list(harmony.get_encoding().encode(text, allowed_special="all"))

    def stops(self) -> list[str]:
        encoding = harmony.get_encoding()
        return [encoding.decode([each]) for each in encoding.stop_tokens_for_assistant_actions()]
