"""Continue a prompt with the engine as a gfx target, with no GPU, and check it against transformers."""

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dev.interpreter.timing import cards
from dev.setup import command
from dev.setup.workspace import Failure
from vllm_gfx_hardware import choice, targets

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGETS = tuple(cards.CARDS)
TOLERANCE = 0.1
ROUNDED_TOLERANCE = 0.5  # Where we or llama.cpp round the activations to 8 bits.
LIKELIEST = 20  # The tokens whose log-probabilities are compared at each step.
PROGRESS_SECONDS = 10


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/emulate", description=__doc__)
    parser.add_argument("model", metavar="MODEL", nargs="?", default=DEFAULT_MODEL, help="a name or a folder")
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="it is given with no chat template")
    parser.add_argument("--target", default=TARGETS[0], help=", ".join(TARGETS))
    rounding = parser.add_mutually_exclusive_group()
    for name in ("int4", "fp8"):
        meaning = f"round the model's projections to {name} first"
        rounding.add_argument(f"--{name}", dest="rounding", action="store_const", const=name, help=meaning)
    meaning = "have llama.cpp make a GGUF file of Q4_K_M, serve that alone, and check against llama.cpp"
    rounding.add_argument("--gguf", dest="rounding", action="store_const", const="gguf", help=meaning)
    parser.add_argument("--fast", action="store_true", help="as `vllm-gfx serve --fast`")
    parser.add_argument("--max-tokens", type=positive, default=2, metavar="N", help="2 by default")
    parser.add_argument("--json", action="store_true")
    call = parser.parse_args()
    call.target = ",".join(targets.parse_list(call.target))
    if call.target not in TARGETS:
        parser.error(f"the interpreter runs whole models as {', '.join(TARGETS)}, and not as {call.target}")
    return call


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """vLLM and Gloo print their logs where the result goes."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)


def tolerance(call: argparse.Namespace) -> float:
    return ROUNDED_TOLERANCE if call.fast or call.rounding == "gguf" else TOLERANCE


def first_token_agrees(result: Any, plain: Any, allowed: float) -> bool:
    """Whether the answer with no log-probabilities starts with a token that the other finds about as likely."""
    likeliest = {token: each.logprob for token, each in result.outputs[0].logprobs[0].items()}
    return bool(likeliest.get(plain.outputs[0].token_ids[0], -math.inf) >= max(likeliest.values()) - allowed)


def emulate(call: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    import transformers
    from tqdm import tqdm

    from dev.fake_gpu import interpreted
    from dev.whole_model import checkpoints, comparison, llama_cpp

    began, is_gguf = time.monotonic(), call.rounding == "gguf"
    try:
        model = words = call.model
        if is_gguf:
            file = llama_cpp.file_of(call.model, scratch, "Q4_K_M")
            model = words = str(llama_cpp.unpacked(file, scratch))
        tokenizer = transformers.AutoTokenizer.from_pretrained(words)
        prompt = tokenizer.encode(call.prompt)
        if not prompt:
            raise Failure("the prompt is empty")
        expected = checkpoints.reference(call.model)
        if call.rounding and not is_gguf:
            model = scratch
            expected = checkpoints.save_quantised(expected, scratch, checkpoints.FORMATS[call.rounding])
    except (OSError, ValueError) as error:
        raise Failure(f"{call.model} cannot be used: {error}") from error
    length, limit = len(prompt) + call.max_tokens, expected.config.max_position_embeddings
    if length > limit:
        raise Failure(f"the prompt and the answer take {length} tokens, and the model holds {limit}")

    tally, os.environ[choice.FAST] = interpreted.Tally(), str(int(call.fast))
    with (
        tqdm(
            desc="starting", unit=" launches", mininterval=1 if sys.stderr.isatty() else PROGRESS_SECONDS
        ) as bar,
        interpreted.start(model, call.target, length, tally, bar.update, words, max_logprobs=-1) as llm,
    ):
        tally.clear()
        bar.reset()
        bar.set_description("answering")
        result = interpreted.answer(llm, prompt, call.max_tokens, LIKELIEST * (10 if is_gguf else 1))
        # A request for log-probabilities gets the whole of lm_head, and not its two passes.
        plain = interpreted.answer(llm, prompt, 1, None) if call.fast else result
    errors = llama_cpp.judge(file, call.prompt, result) if is_gguf else comparison.compare(expected, [result])
    return {
        "text": tokenizer.decode(result.outputs[0].token_ids),
        "launches": dict(tally.launches.most_common()),
        "in_torch": dict(tally.in_torch.most_common()),
        "instructions": tally.instructions,
        "errors": asdict(errors),
        "ok": errors.within(tolerance(call)) and first_token_agrees(result, plain, TOLERANCE),
        "seconds": round(time.monotonic() - began),
    }


def as_text(report: dict[str, Any], target: str) -> Iterator[str]:
    yield f"The answer is {json.dumps(report['text'], ensure_ascii=False)}, after {report['seconds']} s."
    titles = {
        "launches": f"Run as {target} machine code, in {report['instructions']:,} instructions:",
        "in_torch": "Run in torch, where a card has rocBLAS and vLLM's other compiled operators:",
    }
    for kind, title in titles.items():
        yield f"\n{title}"
        yield from (f"{count:8}  {name}" for name, count in report[kind].items())
    yield (
        "\nAgainst the reference, the median error is {median:.1e} and the worst is {worst:.1e},"
        " in {compared} log-probabilities.".format(**report["errors"])
    )


def main() -> None:
    call = arguments()
    with tempfile.TemporaryDirectory() as scratch, output_to_stderr():
        report = emulate(call, Path(scratch))
    print(json.dumps(report) if call.json else "\n".join(as_text(report, call.target)))
    if not report["ok"]:
        raise Failure(f"the engine does not match the reference: up to {tolerance(call)} is allowed")


if __name__ == "__main__":
    command.exit_with(main)
