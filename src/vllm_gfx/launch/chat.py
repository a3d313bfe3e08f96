"""The flags that let a model call tools, and keep its thinking out of its answers, as the trial chose them."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from vllm_gfx import files
from vllm_gfx.findings import Finding
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.request import Request
from vllm_gfx.trial.verdict import Verdict

TOOL_PARSER, REASONING_PARSER = "--tool-call-parser", "--reasoning-parser"
AUTO, NO_AUTO = "--enable-auto-tool-choice", "--no-enable-auto-tool-choice"


def stored(template: str, environ: Mapping[str, str]) -> Path:
    """Writes it to the user's cache, under a name that its text decides."""
    content = template.encode(errors="replace")
    path = files.cache(environ) / "templates" / f"{hashlib.sha256(content).hexdigest()[:16]}.jinja"
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, content.decode(), end="")
    return path


def no_tools(why: str, fix: str) -> Finding:
    return Finding("no-tools", "warning", f"Requests with tools will be refused, because {why}.", f"# {fix}")


def for_tools(request: Request, found: Verdict, environ: Mapping[str, str]) -> Iterator[Addition | Finding]:
    if not (parser := request.text(TOOL_PARSER) or found.tool_parser):
        if found.no_tools:
            yield no_tools(
                found.no_tools, f"pass {TOOL_PARSER} and --chat-template, or {NO_AUTO} if you need none"
            )
        return
    if found.template:
        try:
            path = stored(found.template, environ)
        except OSError as error:
            why = f"a chat template for them cannot be stored ({error.strerror})"
            yield no_tools(why, "set XDG_CACHE_HOME to a folder that you can write")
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
    is_enforced = environ.get("VLLM_ENFORCE_STRICT_TOOL_CALLING", "1").lower() in ("1", "true")
    if found.has_grammar and is_enforced and not request.has("--tool-strict-level"):
        yield Addition(
            ("--tool-strict-level", "parameter"), "calls follow each schema that a grammar can hold"
        )


def decisions(request: Request, found: Verdict, environ: Mapping[str, str]) -> Iterator[Addition | Finding]:
    if request.is_worker or request.has("--headless", "--tokens-only"):
        return
    if not request.has(NO_AUTO):
        yield from for_tools(request, found, environ)
    has_own = request.has(REASONING_PARSER) or "reasoning_parser" in request.mapping(
        "--structured-outputs-config"
    )
    if found.reasoning_parser and not has_own:
        yield Addition((REASONING_PARSER, found.reasoning_parser), "thinking stays out of the answer")
