"""Gives /v1/responses OpenAI's code for a prompt that is too long. Codex compacts on no other error."""

from typing import Any

MARKS = ("maximum context length", "exceeds the max_model_len")


def is_full(message: str) -> bool:
    return any(mark in message for mark in MARKS)


async def caught(handler: Any, *request: Any) -> Any:
    """vLLM returns some of these errors, and raises the others."""
    try:
        return await handler.create_responses(*request)
    except Exception as error:
        if not is_full(str(error)):
            raise
        return handler.create_error_response(error)


def coded(body: dict[str, Any]) -> dict[str, Any]:
    if is_full(body["error"]["message"]):
        body["error"]["code"] = "context_length_exceeded"
    return body
