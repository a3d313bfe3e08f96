"""What --fast costs beside 4-bit weights, as KL divergence: scripts/env python benchmarks/fast_accuracy.py [MODEL]

transformers runs the model in float32, with each rounding made as the kernels make it. The weights are rounded to
the nearest, with no calibration. The text is from Python's reference and its library. It fails if --fast adds more
than a tenth to the divergence of a checkpoint.
"""

import fractions
import heapq
import inspect
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor

from vllm_gfx import markdown

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PROSE, CODE, TOKENS = ("objects", "naming", "customization"), (fractions, heapq, textwrap), 448
GROUP, SMALL_GROUP, BEST_ROWS, TOP_K = 128, 32, 256, 20
MOST_ADDED = 0.1


@dataclass(frozen=True)
class Checkpoint:
    name: str
    group: int
    plain: tuple[str, ...] = ()
    """What it leaves in 16 bits."""


CHECKPOINTS = (
    Checkpoint("groups of 32", SMALL_GROUP),
    Checkpoint("groups of 128", GROUP),
    Checkpoint("groups of 128, and attention in 16 bits", GROUP, ("self_attn",)),
)


def in_4_bits(values: Tensor, group: int) -> Tensor:
    """With a zero point."""
    groups = torch.unflatten(values.float(), -1, (-1, group))
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    scales = (high - low).clamp(min=1e-12) / 15
    zeros = (-low / scales).round()
    return torch.round(groups / scales).add_(zeros).clamp_(0, 15).sub_(zeros).mul_(scales).flatten(-2)


def in_8_bits(values: Tensor, group: int) -> Tensor:
    groups = torch.unflatten(values.float(), -1, (-1, group))
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 127
    return torch.round(groups / scales).mul_(scales).flatten(-2)


def projection(weight: Tensor, group: int | None, is_fast: bool, x: Tensor) -> Tensor:
    """`group` is None for a layer in 16 bits."""
    if is_fast:
        x = in_8_bits(x, SMALL_GROUP if group and group % GROUP else GROUP)
    values = in_4_bits(weight, group) if group else in_8_bits(weight, GROUP) if is_fast else weight.float()
    product = torch.nn.functional.linear(x.to_mkldnn(), values.to_mkldnn())  # Twice as fast as `@`.
    return torch.Tensor.to_dense(product)


def head(weight: Tensor, x: Tensor, is_fast: bool) -> tuple[Tensor, float]:
    """The log-probabilities, and the share of the likeliest tokens that the pass in 4 bits finds.

    The engine cuts the other rows off. They keep their rough logits here, or the divergence would be infinite.
    """
    logits, found = x @ weight.float().T, 1.0
    if is_fast:
        rough = in_8_bits(x, GROUP) @ in_4_bits(weight, GROUP).T
        is_best = torch.zeros_like(rough, dtype=torch.bool).scatter_(-1, rough.topk(BEST_ROWS).indices, True)
        found = float(is_best.gather(-1, logits.topk(TOP_K).indices).double().mean())
        logits = torch.where(is_best, logits, rough)
    return logits.log_softmax(-1), found


def run(model: Any, tokens: Tensor, checkpoint: Checkpoint | None, is_fast: bool) -> tuple[Tensor, float]:
    for name, layer in model.model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            group = (
                None if not checkpoint or any(each in name for each in checkpoint.plain) else checkpoint.group
            )
            vars(layer)["forward"] = partial(projection, layer.weight, group, is_fast)
    hidden = model.model(inputs_embeds=model.model.embed_tokens(tokens).float(), use_cache=False)[0]
    return head(model.lm_head.weight, hidden, is_fast)


def divergence(exact: Tensor, other: Tensor) -> float:
    return float((exact.exp() * (exact - other)).sum(-1).mean())


def text(encode: Callable[[str], list[int]]) -> Tensor:
    """The code is from the middle of each file, which has fewer comments than its start."""
    code = [(whole := encode(inspect.getsource(each)))[len(whole) // 2 :] for each in CODE]
    return torch.tensor([each[:TOKENS] for each in (*(encode(topics[name]) for name in PROSE), *code)])


@torch.inference_mode()
def main(name: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="auto")
    tokens = text(transformers.AutoTokenizer.from_pretrained(name).encode)
    exact, rows, shares = run(model, tokens, None, False)[0], [], []
    for checkpoint in CHECKPOINTS:
        stored, (fast, found) = run(model, tokens, checkpoint, False)[0], run(model, tokens, checkpoint, True)
        before, after = divergence(exact, stored), divergence(exact, fast)
        # Two errors can cancel by chance. Were they independent, their divergences would add up.
        own = divergence(stored, fast)
        shares.append(max(after - before, own) / before)
        figures = (f"{each:.4f}" for each in (before, after, own))
        rows.append([checkpoint.name, *figures, f"{shares[-1]:.1%}", f"{found:.3%}"])
    header = ["4-bit weights", "their divergence", "with --fast", "of --fast from them", "its share"]
    header.append(f"top {TOP_K} found")
    print(f"{name}, {tokens.numel():,} tokens\n\n{markdown.table(header, rows)}")
    if max(shares) > MOST_ADDED:
        sys.exit(f"--fast adds more than {MOST_ADDED:.0%}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else MODEL)
