"""lm_head in two passes: its logits, and which requests and models may have them."""

from functools import cache, partial
from math import inf, nan
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch

from dev.setup import small_models
from dev.setup.workspace import ROOT
from gpu_kernels.interpreted import offline
from gpu_kernels.sampling_step import run_cases, runner_for
from vllm_gfx_card import block_weights, reference
from vllm_gfx_card.probes import as_a_worker
from vllm_gfx_card.quantized_models import vllm
from vllm_gfx_card.quantized_weights import Kind
from vllm_gfx_card.sampling import Head
from vllm_gfx_hardware import choice, targets
from vllm_gfx_kernels.head import launch

SIZE, COLUMNS = 4200, 128
CUT = {"temperature": 0.7, "top_k": 20, "top_p": 0.95}
WHOLE = {
    "log-probabilities": CUT | {"logprobs": 0},
    "those of given tokens": CUT | {"logprob_token_ids": [3]},
    "no top-k": {"top_p": 0.5},
    "a large top-k": {"top_k": 65},
    "a bias": CUT | {"logit_bias": {9: 1}},
    "a penalty": CUT | {"presence_penalty": 1},
    "a repetition penalty": {"temperature": 0, "repetition_penalty": 1.1},
    "bad words": CUT | {"bad_words": ["no"]},
    "allowed tokens": CUT | {"allowed_token_ids": [1, 2]},
    "min_tokens": CUT | {"min_tokens": 3, "stop_token_ids": [2]},
}


def refined():
    """The rows are plain, all equal, with a NaN, and nearly all -inf. The last 56 columns pad the vocabulary."""
    x, weight = Head(4, SIZE + 56, COLUMNS, torch.bfloat16).inputs()
    bias = reference.normal(len(weight), seed=2).bfloat16()
    exact = x.double() @ weight.double().T + bias
    rough = exact.bfloat16()
    rough[1], rough[2, 77], rough[3, 3:], rough[:, SIZE:] = 1, -nan, -inf, 99
    out = launch.refine(rough, SIZE, x, weight, bias)
    is_kept = out > -inf
    is_best = rough[0, :SIZE][is_kept[0, :SIZE]].min() >= rough[0, :SIZE][~is_kept[0, :SIZE]].max()
    error = reference.error(out.where(is_kept, 0), exact.where(is_kept, 0)) / reference.limit(x.dtype)
    kept = is_kept.sum(1).tolist()
    return [kept[0], kept[1], kept[3]], [
        bool(is_best),
        bool(is_kept[2, 77]),
        not is_kept[:, SIZE:].any(),
        error < 1,
    ]


def test_the_best_rows_are_exact_and_the_others_are_dropped(target):
    assert offline(target, choice.HEAD, refined) == [[launch.BEST, launch.BEST, 3], [True] * 4]


class Model(torch.nn.Module):
    """Its head is its embedding."""

    def __init__(self, after=lambda logits: logits, seed=0, **processing):
        super().__init__()
        layers = vllm("model_executor.layers.vocab_parallel_embedding")
        self.embed_tokens = self.lm_head = layers.VocabParallelEmbedding(SIZE, COLUMNS, torch.float16)
        self.lm_head.weight[:SIZE] = reference.normal(SIZE, COLUMNS, seed=seed) / 8
        self.lm_head.weight[SIZE:] = 0
        self.logits_processor = vllm("model_executor.layers.logits_processor").LogitsProcessor(
            SIZE, **processing
        )
        self.after = after

    def compute_logits(self, hidden):
        return self.after(self.logits_processor(self.lm_head, hidden))


def heads_of(model, requests=(CUT,), draft=None, options=None, **changes):
    from vllm_gfx_kernels.head import adapter

    runner = runner_for(requests, SIZE, **options or {})
    runner.model_state.compute_sample_logits = model.compute_logits
    vars(runner).update({"model": model, "is_pooling_model": False, "lora_config": None} | changes)
    if draft is not None:
        runner.speculator = object.__new__(vllm("v1.worker.gpu.spec_decode.mtp.speculator").MTPSpeculator)
        runner.speculator.model, runner.speculator.acceptance_estimator = draft, None
    return adapter.Heads(runner)


def hidden():
    return reference.normal(1, COLUMNS, seed=5).half()


def is_whole(heads, is_masked=False):
    """Told with no kernel run."""
    with patch.object(launch, "logits", lambda x, weight, *_: x.new_full((1, len(weight)), -inf)):
        heads.runner.model.lm_head.quant_method.apply = lambda head, x, bias: x @ head.weight.T
        return bool(heads.logits(hidden(), heads.runner.places, is_masked).max() > -inf)


def decisions():
    model, nothing = Model(), SimpleNamespace(add_request=lambda *_: False, apply_staged_writes=lambda: None)
    found = {name: is_whole(heads_of(model, [CUT, request])) for name, request in WHOLE.items()}
    found["cut and greedy"] = is_whole(heads_of(model, [CUT | {"min_p": 0.1}, {"temperature": 0}]))
    found["a grammar"] = is_whole(heads_of(model), is_masked=True)
    found["a custom processor"] = is_whole(heads_of(model, options={"processors": [nothing]}))
    found["loose verification"] = is_whole(heads_of(model, options={"method": "fly"}))
    found["LoRA"] = is_whole(heads_of(model, lora_config=object()))
    found["masked tokens"] = is_whole(heads_of(model, masked_token_ids=[3]))
    found["a model that masks"] = is_whole(
        heads_of(Model(lambda each: each.index_fill(1, torch.tensor(3), -inf)))
    )
    found["a negative scale"] = is_whole(heads_of(Model(scale=-1)))
    for name, variables in {"no --fast": {choice.FAST: "0"}, "the switch": {choice.HEAD.switch: "1"}}.items():
        with patch.dict("os.environ", variables):
            found[name] = is_whole(heads_of(model))
    return found


def best_of(logits, model, cap=None):
    """Whether the best 20 are those of the whole head, and how many others there are."""
    exact = hidden().double() @ model.lm_head.weight[:SIZE].double().T
    values, tokens = (exact if cap is None else (exact / cap).tanh() * cap / 2).topk(20)
    is_right = reference.error(logits.gather(1, tokens), values) < reference.limit(torch.float16)
    return [is_right, int((logits > logits.min()).sum())]


def capped_and_reloaded():
    heads = heads_of(model := Model(soft_cap=30, scale=0.5))
    heads.keeps_order = True
    model.lm_head.weight.neg_()
    heads.refresh()
    return best_of(heads.logits(hidden(), heads.runner.places, False), model, 30)


def drafts():
    model, sharing, own = Model(), Model(), Model(seed=1)
    sharing.embed_tokens = sharing.lm_head = model.lm_head
    copies = [len(heads_of(model, draft=each).copies) for each in (sharing, own)]
    with patch.dict("os.environ", {choice.FAST: "0"}):
        heads = heads_of(model, draft=own)
    return [*copies, len(heads.copies)], best_of(own.compute_logits(hidden()), own), is_whole(heads)


def quantised_drafts():
    """As a GGUF file has their heads. The copy of one in 4 bits would save nothing."""
    from vllm_gfx_kernels.gguf.adapter.linear import GfxGgufLinearMethod

    found = []
    for kind in (Kind.Q4_K, Kind.Q6_K):
        draft, weights = Model(), block_weights.blocks(SIZE + 24, 256, kind=kind)
        head = draft.lm_head
        head.quant_method, head.input_order = GfxGgufLinearMethod(), None
        head.parts = [SimpleNamespace(matrix=weights.on())]
        with patch.dict("os.environ", {choice.FAST: "0"}):
            found.append(len(heads_of(Model(), draft=draft).copies))
    x = reference.normal(2, 256, seed=5).bfloat16()
    logits, (values, tokens) = draft.compute_logits(x), (x.double() @ weights.exact()[:SIZE].T).topk(20)
    is_right = reference.error(logits.gather(1, tokens), values) < reference.limit(x.dtype)
    return [*found, is_right, (logits > -inf).sum(1).tolist()]


def second_share():
    """As the last of two GPUs has it, in a head with more rows than the vocabulary. Those would win."""
    heads = heads_of(model := Model())
    head, processor = model.lm_head, model.logits_processor
    head.shard_indices = SimpleNamespace(org_vocab_start_index=5000, org_vocab_end_index=5000 + SIZE)
    head.weight[4100:], processor.org_vocab_size = hidden(), 5000 + 4100
    heads.refresh()
    kept = (heads.two_passes(processor, head, hidden(), None)[0] > -inf).nonzero()
    return len(kept), int(kept.max()) < 4100


def against_float64():
    case = Head(2, 4096, 192, torch.bfloat16)
    return reference.error(case.prepare("cpu")(), case.expected()) / reference.limit(case.dtype)


def in_a_worker(function, _ran):
    with as_a_worker("cpu"):
        return function()


@cache
def results(target):
    functions = decisions, capped_and_reloaded, drafts, quantised_drafts, second_share, against_float64
    return run_cases(
        target, {each.__name__: partial(in_a_worker, each) for each in functions}, {choice.FAST: "1"}
    )


def result(target, name):
    if not choice.HEAD.is_for(targets.table()[target]):
        pytest.skip(f"{target} keeps the whole head")
    found = results(target)[name]
    assert not isinstance(found, str), found
    return found


def test_the_best_logits_match_float64(target):
    assert result(target, "against_float64") < 1


def test_the_whole_head_is_used_wherever_another_token_could_win(target):
    assert [name for name, is_used in result(target, "decisions").items() if not is_used] == [
        "cut and greedy"
    ]


def test_a_soft_cap_applies_and_a_reload_makes_the_copy_again(target):
    assert result(target, "capped_and_reloaded") == [True, launch.BEST]


def test_a_draft_shares_the_copy_or_has_its_own_and_needs_no_fast(target):
    assert result(target, "drafts") == [[1, 2, 1], [True, launch.BEST], True]


def test_a_draft_reads_a_head_of_6_bits_in_4(target):
    assert result(target, "quantised_drafts") == [0, 1, True, [launch.BEST] * 2]


def test_a_gpu_chooses_among_its_own_rows_of_the_vocabulary(target):
    assert result(target, "second_share") == [launch.BEST, True]


@pytest.mark.slow
@pytest.mark.network
def test_smollm2s_best_tokens_are_among_the_rows_that_are_chosen():
    import transformers

    folder = small_models.download()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    texts = [
        (ROOT / name).read_text() for name in ("LICENSE", "kernels/vllm_gfx_kernels/quantized/layout.py")
    ]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(texts, truncation=True, max_length=512)
    with torch.inference_mode():
        x = model.model(torch.tensor(tokens.input_ids)).last_hidden_state.flatten(0, 1)
        weight = model.lm_head.weight.half()
        codes, scales, zeros = launch.rounded(weight)
        groups = torch.arange(weight.size(1)) // launch.GROUP
        rough = (x @ ((codes.float() - zeros[:, groups]) * scales[:, groups]).T).half()
        is_chosen = (
            rough.gather(1, (x @ weight.float().T).topk(64).indices) >= rough.topk(launch.BEST).values[:, -1:]
        )
    missed = {best: 1 - is_chosen[:, :best].float().mean().item() for best in (1, 20, 64)}
    print(missed)
    assert missed[1] == 0 and missed[20] < 1e-3 and missed[64] < 1e-2
