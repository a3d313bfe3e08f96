"""The parsers and the chat template that let a model call tools, and keep its thinking out of its answers."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from vllm_gfx import files, models
from vllm_gfx.findings import Finding
from vllm_gfx.launch.checkpoint import LONGEST_TEMPLATE, Checkpoint
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.request import Request
from vllm_gfx.models.config import Model

TEMPLATES = Path(models.__file__).with_name("templates")
TAUGHT = "hermes"
"""The dialect that templates/tools.jinja asks for."""
UNMIXED = ("hf", "beam")
"""Parsers that vLLM combines with no other."""
ENFORCED = frozenset(
    """deepseek_v3 deepseek_v31 deepseek_v32 deepseek_v4 deepseek_v41 ergo glm45 glm47 granite_toolcall_parser
    hermes hy_v4 kimi_k2 kimi_k3 ling3 llama3_json llama4_json longcat mimo minimax_m2 openai plamo3 qwen3_coder
    qwen3_json qwen3_xml qwen4 ripple step3p5 step5""".split()  # noqa: SIM905
)
"""The tool parsers for whose calls vLLM has a grammar."""
TOOL_PARSER, REASONING_PARSER = "--tool-call-parser", "--reasoning-parser"
AUTO, NO_AUTO = "--enable-auto-tool-choice", "--no-enable-auto-tool-choice"


@dataclass(frozen=True)
class Dialect:
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    template: str | None = None
    """The text of a chat template to use in place of the checkpoint's."""


def shown(kind: str, template: str, of_family: str | None) -> str | None:
    for entry in models.document("dialects")[kind]:
        applies = "mark" in entry and (entry["parser"] == of_family or not entry.get("family_only"))
        if applies and re.search(entry["mark"], template):
            return str(entry["parser"])
    return None


def with_tools(template: str) -> str:
    return (TEMPLATES / "tools.jinja").read_text() + template


def dialect(family: models.Family | None, template: str | None) -> Dialect:
    tools, reasoning = (family.tool_parser, family.reasoning_parser) if family else (None, None)
    if family and family.turns and template is None:
        return Dialect(TAUGHT, reasoning, with_tools((TEMPLATES / family.turns).read_text()))
    if template is None or (family and family.own_prompts):
        return Dialect(tools, reasoning)
    if not template:
        return Dialect()
    reasoning = shown("reasoning", template, reasoning)
    if not re.search(r"\btools\b", template):
        return Dialect(TAUGHT, reasoning, with_tools(template))
    return Dialect(shown("tools", template, tools) or tools, reasoning)


def chosen(request: Request, checkpoint: Checkpoint, model: Model) -> Dialect:
    """A template that the user names is read for its dialect, and never changed."""
    pools = request.text("--runner") == "pooling" or request.text("--convert") in ("embed", "classify")
    is_silent = request.has("--skip-tokenizer-init", "--tokens-only")
    if pools or is_silent or checkpoint.is_embedder or not model.generates:
        return Dialect()
    if checkpoint.has_mistral_tokenizer:
        return Dialect("mistral")
    if (own := request.text("--chat-template")) is None:
        return dialect(model.family, checkpoint.template)
    if os.path.isfile(own) and os.access(own, os.R_OK):
        with open(own, errors="replace") as file:
            own = file.read(LONGEST_TEMPLATE)
    found = dialect(model.family, own if "{" in own else checkpoint.template)
    tools = model.family.tool_parser if model.family else None
    return Dialect(tools, found.reasoning_parser) if found.template else found


def stored(template: str, environ: Mapping[str, str]) -> Path:
    """Writes it to the user's cache, under a name that its text decides."""
    import hashlib

    cache = environ.get("XDG_CACHE_HOME", "")
    folder = Path(cache if os.path.isabs(cache) else os.path.expanduser("~/.cache"), "vllm-gfx/templates")
    content = template.encode(errors="replace")
    path = folder / f"{hashlib.sha256(content).hexdigest()[:16]}.jinja"
    if not path.is_file() or path.read_bytes() != content:
        folder.mkdir(parents=True, exist_ok=True)
        files.replace(path, content.decode(), end="")
    return path


def for_tools(request: Request, found: Dialect, environ: Mapping[str, str]) -> Iterator[Addition | Finding]:
    parser = request.text(TOOL_PARSER) if request.has(TOOL_PARSER) else found.tool_parser
    if not parser:
        return
    if found.template and parser == TAUGHT:
        try:
            path = stored(found.template, environ)
        except OSError as error:
            message = f"Tools are off, because a chat template for them cannot be stored ({error.strerror})."
            yield Finding(
                "no-tools", "warning", message, "# set XDG_CACHE_HOME to a folder that you can write"
            )
            return
        yield Addition(
            ("--chat-template", str(path)), "the model's own drops tools, and this adds them to it"
        )
    words = (
        *([] if request.has(TOOL_PARSER) else [TOOL_PARSER, parser]),
        *([] if request.has(AUTO) else [AUTO]),
    )
    if words:
        yield Addition(words, "without a parser, every request with tools is refused")
    has_grammar = parser in ENFORCED and environ.get("VLLM_ENFORCE_STRICT_TOOL_CALLING", "1").lower() in (
        "1",
        "true",
    )
    if has_grammar and not request.has("--tool-strict-level"):
        yield Addition(
            ("--tool-strict-level", "parameter"), "calls follow each schema that a grammar can hold"
        )


def decisions(
    request: Request, checkpoint: Checkpoint, model: Model, environ: Mapping[str, str]
) -> Iterator[Addition | Finding]:
    found = chosen(request, checkpoint, model)
    if any(request.text(name) in UNMIXED for name in (TOOL_PARSER, REASONING_PARSER)):
        found = Dialect()
    if not request.has(NO_AUTO):
        yield from for_tools(request, found, environ)
    has_own = request.has(REASONING_PARSER) or "reasoning_parser" in request.mapping(
        "--structured-outputs-config"
    )
    if found.reasoning_parser and not has_own:
        yield Addition((REASONING_PARSER, found.reasoning_parser), "thinking stays out of the answer")
