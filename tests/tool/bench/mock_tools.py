"""Mocks for a build's launcher, `vllm bench serve` and `lm_eval`.

The tools report the figures that the mock server was given in $MOCK_FIGURES.
"""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

from tool.smoke import mock_vllm


def flag(name):
    return sys.argv[sys.argv.index(name) + 1]


def note(tool, **more):
    with open(os.environ["MOCK_CALLS"], "a") as calls:
        print(json.dumps({"tool": tool, "argv": sys.argv[1:], "pid": os.getpid(), **more}), file=calls)


def figures(url):
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    return json.load(urllib.request.urlopen(urllib.request.Request(f"{url}/v1/models", headers=headers)))[
        "figures"
    ]


def serve():
    if "--dry-run" in sys.argv:
        print(json.dumps({"build": {"versions": {"vllm": "0.0", "aiter": os.environ.get("MOCK_AITER")}}}))
    else:
        note("serve", side=os.environ.get("SIDE"), config=Path(flag("--config")).read_text())
        mock_vllm.main()


def vllm():
    note("vllm")
    given = figures(flag("--base-url"))
    while "wait_while" in given and Path(given["wait_while"]).exists():
        time.sleep(0.05)
    if "crash" in given:
        sys.exit("ValueError: no tokenizer")
    report = {"failed": 0, "num_prompts": 10, "median_ttft_ms": 100.0, "median_tpot_ms": 20.0}
    counts = {"total_input_tokens": 1280, "total_output_tokens": 1280}
    Path(flag("--result-filename")).write_text(json.dumps(report | counts | given))


def lm_eval():
    note("lm_eval")
    given, task = figures(json.loads(flag("--model_args"))["base_url"].partition("/v1")[0]), flag("--tasks")
    scores = {"alias": task, "acc,strict": given.get("score", 0.9), "acc_stderr,strict": 0.01}
    report = {
        "results": {task: scores | {"acc,loose": 0.95, "acc_stderr,loose": "N/A"}},
        "n-samples": {task: {"effective": 900}},
        "higher_is_better": {task: {"acc": True}},
    }
    Path(flag("--output_path")).with_name("report_today.json").write_text(json.dumps(report))
