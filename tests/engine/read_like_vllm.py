"""Run by the engine's Python: prints what vLLM's parser makes of each command line in a JSON list."""

import json
import sys

from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
serve = make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))
takes = {name: action.nargs for name, action in serve._option_string_actions.items()}
readings = [vars(parser.parse_args(["serve", *words])) for words in json.loads(sys.argv[1])]
print(json.dumps({"takes": takes, "readings": readings}, default=str))
