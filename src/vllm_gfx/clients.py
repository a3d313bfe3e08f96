"""The settings with which other programs use a running server."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

KEY = "VLLM_API_KEY"
SHORT_CONTEXT = 65536
"""Claude Code compacts 13,000 tokens early. Under this, that would leave little beyond its own prompt."""


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    context: int
    has_key: bool

    @property
    def key(self) -> str:
        """For a shell. These programs insist on one."""
        return f'"${KEY}"' if self.has_key else "unused"

    @property
    def output(self) -> int:
        """The room that an agent keeps for an answer, and so for the summary when it compacts."""
        return min(self.context // 8, 32000)


def exports(values: dict[str, object], key_variable: str, server: Server) -> str:
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in values.items()]
    return "\n".join([*lines, f"export {key_variable}={server.key}"])


def claude(server: Server) -> str:
    classes = ("FABLE", "OPUS", "SONNET", "HAIKU")
    values: dict[str, object] = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_MODEL": server.model,
        **{f"ANTHROPIC_DEFAULT_{name}_MODEL": server.model for name in classes},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": server.context,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": server.output,
    }
    if server.context < SHORT_CONTEXT:  # It then compacts when the server says that the context is full.
        values["CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT"] = 1
    return exports(values, "ANTHROPIC_AUTH_TOKEN", server)


def codex(server: Server) -> str:
    """Dotted keys, and no table, so that it can go at the top of a file that has other settings."""
    provider = "model_providers.vllm-gfx"
    values = {
        "model": server.model,
        "model_context_window": server.context,
        "model_auto_compact_token_limit": server.context - 2 * server.output,
        "tool_output_token_limit": min(server.output, 10000),
        "model_provider": "vllm-gfx",
        f"{provider}.name": "vllm-gfx",
        f"{provider}.base_url": f"{server.url}/v1",
        f"{provider}.wire_api": "responses",
        **({f"{provider}.env_key": KEY} if server.has_key else {}),
    }
    return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())


def open_webui(server: Server) -> str:
    values: dict[str, object] = {
        "OPENAI_API_BASE_URL": f"{server.url}/v1",
        "DEFAULT_MODELS": server.model,
        "ENABLE_OLLAMA_API": "false",
    }
    note = f"# The model's context is {server.context} tokens."
    return f"{exports(values, 'OPENAI_API_KEY', server)}\n{note}"


SETTINGS: dict[str, Callable[[Server], str]] = {"claude": claude, "codex": codex, "open-webui": open_webui}
