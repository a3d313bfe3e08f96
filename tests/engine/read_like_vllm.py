"""Run by the engine's Python: prints what vLLM's parser makes of each command line in a JSON file, or null."""

import contextlib
import json
import sys
from pathlib import Path

from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
serve = make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))
serve.print_usage = parser.print_usage = lambda file: None  # It takes longer than all the parsing.


def read(words):
    with contextlib.suppress(Exception, SystemExit):
        return vars(parser.parse_args(["serve", *words]))


takes = {name: action.nargs for name, action in serve._option_string_actions.items()}
readings = [read(words) for words in json.loads(Path(sys.argv[1]).read_text())]
print(json.dumps({"takes": takes, "readings": readings}, default=str))
