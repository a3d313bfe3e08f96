"""The flags of `vllm serve`, read by vLLM's own parser, and the engine's settings that follow from them."""

import copy
from argparse import Namespace
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

AS_SERVER = UsageContext.OPENAI_API_SERVER


class BadFlag(Exception):
    """vLLM's parser does not take the command line."""


def refuse(message: str) -> NoReturn:
    raise BadFlag(message)


@cache
def parser() -> Any:
    made = make_arg_parser(FlexibleArgumentParser())
    made.error = refuse
    return made


def parse(model: str, flags: Sequence[str]) -> Namespace:
    arguments: Namespace = parser().parse_args(["--model", model, *flags])
    return arguments


def config(arguments: Namespace, **changes: Any) -> Any:
    """vLLM writes into the arguments, so it gets a copy."""
    changed = Namespace(**copy.deepcopy(vars(arguments) | changes))
    return EngineArgs.from_cli_args(changed).create_engine_config(AS_SERVER)
