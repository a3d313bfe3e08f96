"""vLLM's log-probabilities against those that transformers gives the same tokens."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

# Rounding moves a router's logits by less than this, so a wider gap cannot change which experts are chosen.
NEAR_TIE = 0.03
MOST_TIES = 0.25


@dataclass(frozen=True)
class Errors:
    """Absolute differences. Values at a near tie in the router are counted in `ties`, and not compared."""

    compared: int
    ties: int
    median: float
    worst: float

    def within(self, tolerance: float) -> bool:
        return self.worst <= tolerance and self.ties <= MOST_TIES * (self.compared + self.ties)

    def __str__(self) -> str:
        ties = f", leaving out {self.ties} at near ties in the router" if self.ties else ""
        return f"median error {self.median:.1e} and worst {self.worst:.1e} in {self.compared} values{ties}"


def differences(model: Any, result: Any) -> Iterator[float | None]:
    """One for each log-probability in a vLLM RequestOutput, or None at a near tie."""
    prompt, [answer] = result.prompt_token_ids, result.outputs
    has_experts = any(name.endswith("experts") for name, _ in model.named_modules())
    chosen = model.config.num_experts_per_tok if has_experts else 0
    if chosen == getattr(model.config, "num_experts", None):  # With every expert chosen there is no tie.
        chosen = 0
    routing = {"output_router_logits": True} if chosen else {}
    forward = model(torch.tensor([[*prompt, *answer.token_ids]], device=model.device), **routing)
    expected = forward.logits[0].log_softmax(-1).cpu()
    tied = torch.zeros(len(expected), dtype=torch.bool)
    if chosen:
        best = forward.router_logits[-1].topk(chosen + 1).values.cpu()
        tied = best[:, -2] - best[:, -1] < NEAR_TIE
    rows = [*(result.prompt_logprobs or [None] * len(prompt))[1:], *answer.logprobs]
    for position, row in enumerate(rows):
        for token, served in (row or {}).items():
            error = abs(served.logprob - float(expected[position, token]))
            yield None if tied[position] else math.inf if math.isnan(error) else error


def compare(model: Any, results: Iterable[Any]) -> Errors:
    return summary([each for result in results for each in differences(model, result)])


def summary(found: list[float | None]) -> Errors:
    errors = [each for each in found if each is not None] or [math.inf]
    ties = found.count(None)
    return Errors(len(found) - ties, ties, statistics.median(errors), max(errors))
