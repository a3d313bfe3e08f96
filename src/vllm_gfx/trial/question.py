"""Which parts of a plan bear on a trial. The others, such as addresses, keys and free memory, never reach it."""

import re
from collections.abc import Iterator, Mapping

from vllm_gfx.launch import flags
from vllm_gfx.launch.request import ENGINE_SIZES, Request, loose_json

FOR_CHAT = {
    *("--chat-template", "--chat-template-content-format", "--default-chat-template-kwargs"),
    *("--tool-call-parser", "--tool-parser-plugin"),
}
FOR_A_BUILD = {
    *ENGINE_SIZES,
    *("--data-parallel-size", "--decode-context-parallel-size", "--enable-expert-parallel"),
    *(
        "--lora-modules",
        "--load-format",
        "--gdn-prefill-backend",
        "--kda-decode-backend",
        "--kda-prefill-backend",
    ),
}
"""These two sets are all that counts of the following groups."""
ABOUT_THE_SERVER = ("Frontend", "ParallelConfig", "LoadConfig", "OffloadConfig", "LoggingConfig", "options")
NEVER = re.compile(
    r"--(no-)?(model|served-model-name|hf-token|seed|allowed-.*|gpu-memory-utilization|kv-cache-memory-bytes"
    r"|num-gpu-blocks-override|kv-offloading-.*|.*-(transfer|events|share|manager)-config|(profiler|watchdog)-config"
    r"|.*sleep.*|enable-cumem-allocator|checkpoint-prepare-on-startup|mm-processor-cache-type)"
)
DRAFT = ("--speculative-config", "--spec-model", "--spec-method", "--spec-tokens")
VARIABLES = re.compile(r"(VLLM|FLASH_ATTENTION)_(?!API_KEY|HOST_IP|PORT|CPU_).*")


def words(request: Request, builds: bool, with_draft: bool = True) -> list[str]:
    """With no model to build, only what changes its settings and its parsers counts."""
    left_out = flags.in_groups(*ABOUT_THE_SERVER, "ObservabilityConfig") - FOR_CHAT - FOR_A_BUILD
    if not builds:
        counted = flags.in_groups("ModelConfig", "StructuredOutputsConfig") | FOR_CHAT
        left_out = {row[0] for row in flags.rows()} - counted | {"--max-model-len", "--enforce-eager"}
    left_out |= set(() if with_draft else DRAFT)
    kept = (flag for flag in request.flags if flag.name and flag.name not in left_out)
    typed = [word for flag in kept if not NEVER.fullmatch(flag.name) for word in flag.words]
    fitted = ["--max-model-len", "auto"] if builds and not request.has("--max-model-len") else []
    return [*typed, *(name for name in request.overlooked if name not in left_out), *fitted]


def draft(request: Request) -> tuple[str, str | None] | None:
    """Its name and its revision, where it is a repository of its own."""
    given = request.mapping(DRAFT[0])
    name = given.get("model") or request.text(DRAFT[1])
    return (name, given.get("revision")) if isinstance(name, str) and "/" in name else None


def adapters(request: Request) -> Iterator[str]:
    for value in flag.values if (flag := request.last("--lora-modules")) else ():
        given = loose_json(value)
        yield str(given.get("path")) if isinstance(given, dict) else value.partition("=")[2]


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(environ.items()) if VARIABLES.fullmatch(name)}
