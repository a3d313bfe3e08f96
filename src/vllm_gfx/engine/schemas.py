"""Which tools' schemas a grammar can hold. `--tool-strict-level parameter` enforces only those."""

import json
from functools import lru_cache
from typing import Any


def is_enforceable(dialect: str, tool: dict[str, Any]) -> bool:
    """`tool` is in the form that vLLM gives to xgrammar."""
    return compiles(dialect, json.dumps(tool.get("function", {}).get("parameters")))


@lru_cache(maxsize=1024)  # An agent sends the same tools with each request.
def compiles(dialect: str, schema: str) -> bool:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionToolsParam
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag
    from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

    try:
        tool = ChatCompletionToolsParam(
            function={"name": "f", "parameters": json.loads(schema), "strict": True}
        )
        tag = get_model_structural_tag(dialect, [tool], "auto", reasoning=False)
        grammar = StructuredOutputsParams(structural_tag=json.dumps(tag.model_dump()))
        validate_xgrammar_grammar(SamplingParams(structured_outputs=grammar))
    except Exception:  # The dialects' builders read the schema too, and fail in many ways.
        return False
    return True
