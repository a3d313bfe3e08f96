"""Has a chat model call a tool, where the server has tools on."""

import json
from collections.abc import Callable

from vllm_gfx.smoke.client import Client, first, generated
from vllm_gfx.smoke.transport import Body, Failure, Refused

NAME, CITIES = "get_weather", ("Paris", "Tokyo")
QUESTION = [f"Call {NAME} for Paris."]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": CITIES}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": NAME, "description": "The weather.", "parameters": PARAMETERS, "strict": True},
    }
]
MAX_TOKENS = 128
OFF = ("--tool-call-parser", "--jinja", "does not support tools")
"""How vLLM, llama.cpp and Ollama say that tools are off."""


class NotTried(Exception):
    """Why no tool call could be checked, which is no fault."""


class NoCall(Failure):
    def __init__(self, text: str) -> None:
        super().__init__(f"a call of {NAME} was demanded, but the answer is {text!r}")
        self.text = text


def read(body: Body) -> str:
    choice, text = first(body), generated(body)
    message = choice.get("message", {})
    if choice.get("finish_reason") == "length" and (message.get("tool_calls") or not message.get("content")):
        raise NotTried(f"the model was still thinking or writing its call after {MAX_TOKENS} tokens")
    if not message.get("tool_calls"):
        raise NoCall(text)
    function = message["tool_calls"][0]["function"]
    called = f"{function['name']}({function['arguments']})"
    try:
        arguments = json.loads(function["arguments"])
    except ValueError:
        arguments = None
    if function["name"] != NAME or arguments not in [{"city": city} for city in CITIES]:
        raise Failure(f"the call does not follow the tool's schema: {called!r}")
    return f"{NAME}({json.dumps(arguments)})"


async def demand(client: Client, name: str, read: Callable[[Body], str], tokens: int) -> str:
    choice = {"type": "function", "function": {"name": name}}
    return await client.chat(QUESTION, read, tools=TOOLS, tool_choice=choice, max_tokens=tokens)


async def heeds_the_name(client: Client) -> bool:
    """Such a server refuses the name of a tool that it was not given. llama.cpp leaves it all to the model."""
    try:
        await demand(client, "no_such_tool", generated, 1)
    except Refused:
        return True
    return False


async def check(client: Client) -> str:
    """The server must enforce the schema, so this does not depend on how clever the model is."""
    try:
        return await demand(client, NAME, read, MAX_TOKENS)
    except Refused as refusal:
        if any(words in str(refusal) for words in OFF):
            raise NotTried("the server has tools off") from None
        if "context" in str(refusal):
            raise NotTried("the model's context is too short") from None
        raise
    except NoCall as failure:
        if NAME not in failure.text and not await heeds_the_name(client):
            raise NotTried("the server cannot be made to call a named tool") from None
        raise
