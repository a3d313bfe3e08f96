"""Our top-k and top-p against vLLM's own, which sort, and the check for finite logits that they hold."""

from functools import cache, partial
from math import inf, nan
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from gpu_kernels.sampling_step import DRAFTS, run_cases, runner_for, sample
from vllm_gfx_card import reference
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.sampling import Truncation
from vllm_gfx_hardware import choice, targets

SIZE = 4500
OURS = ["gfx_logits_maxima", "gfx_logits_cut", "gfx_logits_keep"]
USUAL = {"temperature": 0.7, "top_k": 20, "top_p": 0.95}
MIXED = [USUAL, {"top_p": 0.9, "temperature": 1.5}, {"top_k": 300}, {"temperature": 0}, {"temperature": 0.8}]
EDITED = [USUAL | {"presence_penalty": 1.5, "logit_bias": {9: 9}}, {"min_p": 0.05, "top_k": 40}, {"top_k": 2}]


def logits_of(rows, dtype=torch.float16, seed=0):
    """Their rows are apart, as where the vocabulary is padded."""
    return (reference.normal(rows, SIZE + 108, seed=seed) * 2).to(dtype)[:, :SIZE]


def hard_rows(dtype):
    """Each with its top-k and its top-p."""
    plain = logits_of(1, torch.float32)[0]
    few, falling = torch.full_like(plain, -inf), plain.sort(descending=True).values
    few[[5, 70, SIZE - 1]] = torch.tensor([1.0, -2, 0.5])
    zeros = torch.where(plain > 0, 0.0, -0.0).where(plain.abs() > 5, -3)
    rows = [
        *((plain.round(), k, p) for k, p in ((20, 1), (20, 0.73), (SIZE, 0.613))),
        (torch.zeros(SIZE), SIZE, 0.3003),
        (zeros, 3, 1),
        (few, 20, 0.95),
        (few, SIZE, 0.5),
        (falling, 100, 0.9),
        (plain - 300, 1, 1),
        (plain * 5000, SIZE - 1, 0.9),
        (plain, 5, 1e-6),
        (plain, SIZE, 1),
    ]
    values, top_ks, top_ps = zip(*rows, strict=True)
    return torch.stack(values).to(dtype), torch.tensor(top_ks).int(), torch.tensor(top_ps)


def masks(dtype, _ran):
    from vllm_gfx_kernels.sampling import launch

    logits, top_ks, top_ps = hard_rows(dtype)
    stable = partial(torch.sort, stable=True)  # As it is on a GPU.
    with patch.object(torch.Tensor, "sort", lambda *given, **named: stable(*given, **named)):
        sort = vllm("v1.sample.ops.topk_topp_sampler").apply_top_k_top_p_pytorch
        theirs = sort(logits.float().clone(), top_ks, top_ps)
    theirs[-1] = logits[-1]
    ours = launch.truncate(logits, launch.Settings(torch.arange(len(logits)), None, top_ks, top_ps))
    return (ours != theirs).sum(1).tolist()


def against_float64(_ran):
    case = Truncation(SIZE)
    return reference.error(case.prepare("cpu")(), case.expected())


def drawn(requests, has_drafts, ran):
    """What each sampler draws with the same seeds, and the kernels of ours that ran."""
    logits = logits_of(len(requests) * (1 + DRAFTS * has_drafts), seed=1)
    logits[:: 1 + DRAFTS, 11] += 8 * has_drafts
    drafts = logits.view(len(requests), -1, SIZE)[:, :DRAFTS].argmax(-1) if has_drafts else None
    found = {}
    for name in ("stock", "ours"):
        out = sample(runner_for(requests, SIZE, name == "stock"), logits.clone(), drafts)
        found[name] = [
            row[:count].tolist() for row, count in zip(out.sampled_token_ids, out.num_sampled, strict=True)
        ]
    return found | {"launches": [name for name in ran if name.startswith("gfx_logits")]}


def in_parts(ran):
    with patch("vllm.v1.worker.gpu.spec_decode.rejection_sampler.MAX_CHUNK_BYTES", 4 * SIZE * (1 + DRAFTS)):
        return overflowing([USUAL] * 2, ran, drafts=True)


def overflowing(requests, ran, drafts=False, grammar=None):
    """The requests that fail. With drafts, the first has a NaN only after a draft that is rejected."""
    runner, logits = runner_for(requests, SIZE), logits_of(len(requests) * (1 + DRAFTS * drafts))
    runner.structured_outputs_worker = SimpleNamespace(
        apply_grammar_bitmask=lambda each, *_: each.nan_to_num_()
    )
    if drafts:
        logits[:, 0], logits[1, 9], logits[3, 9] = -inf, nan, nan
    else:
        logits[0, 9], logits[1, SIZE - 1], logits[2, 64], logits[3], logits[4, 1:] = (
            nan,
            -nan,
            inf,
            -inf,
            -inf,
        )
    out = sample(runner, logits, 0 if drafts else None, grammar)
    first = out.sampled_token_ids[:, 0]
    return {"failed": out.num_nans.tolist(), "in vocabulary": bool(((first >= 0) & (first < SIZE)).all())}


def counted(_ran):
    runner = runner_for([USUAL] * 3, SIZE)
    runner.req_states, runner.model_state.num_new_sampled_tokens_per_step = runner.sampler.req_states, 1
    runner.req_states.draft_tokens[:] = torch.tensor([[4, -1], [-1, -1], [0, 6]])
    starts = torch.tensor([0, 2, 5, 8]).int()
    batch = SimpleNamespace(
        num_draft_tokens_per_req=2, idx_mapping=torch.tensor([2, 0, 1]), cu_num_logits=starts
    )
    count = vllm("v1.worker.gpu.model_runner").GPUModelRunner._get_num_drafted_and_verified
    ours, runner.sampler = count(runner, batch), None
    return [[each.tolist() for each in pair] for pair in (ours, count(runner, batch))]


def switched_off(_ran):
    with patch.dict("os.environ", {choice.SAMPLING.switch: "1"}):
        return type(runner_for([USUAL], SIZE).sampler).__name__


DTYPES = {str(each): partial(masks, each) for each in (torch.float16, torch.bfloat16, torch.float32)}
DRAWS = {
    "usual": partial(drawn, MIXED, False),
    "with drafts": partial(drawn, MIXED[:4], True),
    "edited": partial(drawn, EDITED, False),
    "edited, with drafts": partial(drawn, EDITED, True),
}
GRAMMAR = SimpleNamespace(structured_output_request_ids=None, grammar_bitmask=None)
OVERFLOWS = {
    "cut": partial(overflowing, [USUAL] * 4 + [{}]),
    "greedy": partial(overflowing, [{"temperature": 0}] * 5),
    "under a grammar": partial(overflowing, [USUAL] * 5, grammar=GRAMMAR),
}
OTHERS = {"float64": against_float64, "parts": in_parts, "counted": counted, "switch": switched_off}


@cache
def results(target):
    return run_cases(target, DTYPES | DRAWS | OVERFLOWS | OTHERS)


@pytest.fixture
def result(target):
    if not choice.SAMPLING.is_for(targets.table()[target]):
        pytest.skip(f"{target} keeps vLLM's sampler")

    def found(name):
        assert "Traceback" not in str(results(target)[name]), results(target)[name]
        return results(target)[name]

    return found


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_same_tokens_are_kept_as_by_vllms_sort(result, dtype):
    assert result(dtype) == [0] * len(hard_rows(torch.float32)[0])


def test_the_distribution_matches_float64(result):
    assert result("float64") < 1e-5


@pytest.mark.parametrize("case", DRAWS)
def test_a_seed_draws_the_same_tokens_as_vllms_sampler(result, case):
    assert result(case)["ours"] == result(case)["stock"]


def test_some_drafts_are_accepted_and_some_are_not(result):
    assert len({len(each) for each in result("with drafts")["ours"]}) > 1


def test_top_k_and_top_p_take_three_launches_with_the_check(result):
    assert result("usual")["launches"] == result("with drafts")["launches"] == OURS
    assert result("edited")["launches"] == OURS[:2] + OURS


@pytest.mark.parametrize("case", OVERFLOWS)
def test_a_row_that_is_not_finite_fails_its_request_alone(result, case):
    assert result(case) == {"failed": [1, 1, 1, 1, 0], "in vocabulary": True}


def test_a_batch_of_drafts_is_checked_in_parts_and_only_up_to_a_rejection(result):
    assert result("parts") == {"failed": [0, 1], "in vocabulary": True}


def test_drafts_are_counted_as_vllm_counts_them(result):
    assert result("counted") == [[[2, 1, 0], [1, 1, 0]]] * 2


def test_the_switch_gives_vllms_sampler(result):
    assert result("switch") == "Sampler"
