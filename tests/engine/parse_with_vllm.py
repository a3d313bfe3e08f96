"""Run by the engine's Python: parses each named call as `vllm` would, and writes each one's error or null."""

import contextlib
import dataclasses
import io
import json
import sys
from pathlib import Path
from typing import get_args

from vllm.benchmarks.serve import add_cli_args
from vllm.config import AttentionConfig, CacheConfig, SpeculativeConfig
from vllm.config.speculative import SpeculativeMethod
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers.registry import TokenizerRegistry
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser, load_parser = FlexibleArgumentParser(), FlexibleArgumentParser()
make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))
add_cli_args(load_parser)


def parse(words):
    """The parser takes some values as free text, so those are looked up where the server would."""
    if words[0] == "bench":
        load_parser.parse_args(words[2:])
        return
    flags = parser.parse_args(words)
    validate_parsed_serve_args(flags)
    AttentionConfig(backend=flags.attention_backend)
    CacheConfig(cache_dtype=flags.kv_cache_dtype)
    speculation = flags.speculative_config or {}
    for value, known in [
        (flags.reasoning_parser, ReasoningParserManager.list_registered()),
        (flags.tool_call_parser, ToolParserManager.list_registered()),
        (flags.tokenizer_mode, ["auto", *TokenizerRegistry.tokenizers]),
        (speculation.get("method"), get_args(SpeculativeMethod)),
        *((key, [each.name for each in dataclasses.fields(SpeculativeConfig)]) for key in speculation),
    ]:
        if value and value not in known:
            raise ValueError(f"{value} is unknown")


def error(words):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            return parse(words)
        except (SystemExit, ValueError, TypeError) as refusal:
            return f"{said.getvalue()[-500:]} {refusal}"


Path(sys.argv[2]).write_text(
    json.dumps({name: error(words) for name, words in json.loads(sys.argv[1]).items()})
)
