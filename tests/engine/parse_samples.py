"""Run by the engine's Python: writes what vLLM's own parsers make of each dialect's sample."""

import json
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

dialects = json.loads(sys.argv[1])
plain = Tokenizer(
    models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
)
plain.pre_tokenizer, plain.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=plain)
samples = " ".join(each.get("sample", "") for entries in dialects.values() for each in entries)
tokenizer.add_tokens(re.findall(r"</?(?:think|tool_call)>|<\|\w+>|<\w+\|>|\[TOOL_CALLS\]", samples))
weather = {
    "name": "get_weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}


def parsed(kind, name, sample):
    tools = {"tools": [{"type": "function", "function": weather}]} if kind == "tools" else {}
    request = ChatCompletionRequest(messages=[], **tools)
    names = (name, None) if tools else (None, name)
    made = ParserManager.get_parser(*names, enable_auto_tools=True, tokenizer=tokenizer)
    parser = made(tokenizer, request.tools, chat_template_kwargs={"enable_thinking": True})
    thought, text, calls = parser.parse(sample, request, True, tokenizer.encode(sample))
    return [[call.name, json.loads(call.arguments)] for call in calls or ()] if tools else [thought, text]


found = {
    kind: {
        each["parser"]: parsed(kind, each["parser"], each["sample"]) for each in entries if "sample" in each
    }
    for kind, entries in dialects.items()
}
found["known"] = {
    "tools": ToolParserManager.list_registered(),
    "reasoning": ReasoningParserManager.list_registered(),
}
found["enforced"] = [
    name for name in found["known"]["tools"] if ToolParserManager.get_tool_parser(name).structural_tag_model
]
Path(sys.argv[2]).write_text(json.dumps(found))
