"""The check for logits that are not finite, in the GPU's model runner. tests/engine has the CPU's."""

import ast
from math import inf, nan
from types import SimpleNamespace

import pytest
import torch

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx.engine import finite

GOOD, MASKED, NAN, HUGE, EMPTY = [1, 2], [-inf, 2], [1, nan], [inf, 2], [-inf, -inf]
# For each request: its rows of logits, how many of them give a token, and whether it fails.
PLAIN = [([GOOD], 1, False), ([NAN], 1, True), ([MASKED], 1, False), ([HUGE], 1, True), ([EMPTY], 1, True)]
DRAFTED = [
    ([GOOD, GOOD, GOOD], 3, False),
    ([GOOD, NAN, GOOD], 2, True),
    ([GOOD, NAN, NAN], 1, False),
    ([NAN], 1, True),
    ([MASKED, GOOD], 2, False),
]


def step(requests):
    """vLLM's own sample() and its copy to the CPU, around a sampler that only notes what it is given."""
    import vllm.v1.worker.cpu.shm  # noqa: F401  (vLLM's own stand-ins for streams and events.)
    from vllm.v1.outputs import ModelRunnerOutput
    from vllm.v1.worker.gpu.async_utils import AsyncOutput
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu.sample.output import SamplerOutput

    rows, counts, _ = zip(*requests, strict=True)
    logits, counts = torch.tensor([row for each in rows for row in each]).half(), torch.tensor(counts).int()
    names, seen = [str(index) for index in range(len(rows))], []

    def sampler(logits, *_):
        seen.append(bool(logits.softmax(-1).isfinite().all()))
        return SamplerOutput(torch.zeros(len(rows), 3).int(), None, None, counts, counts)

    runner = SimpleNamespace(
        model_state=SimpleNamespace(compute_sample_logits=lambda hidden: hidden),
        heads=SimpleNamespace(logits=lambda hidden, *_: hidden),
        masked_token_ids=None,
        batch_sharder=None,
        sampler=sampler,
        rejection_sampler=sampler,
        speculator=SimpleNamespace(draft_logits=None),
    )
    batch = SimpleNamespace(
        num_reqs=len(rows),
        idx_mapping_np=None,
        num_draft_tokens=len(logits) - len(rows),
        logits_indices=torch.arange(len(logits)),
        cu_num_logits=torch.tensor([0, *map(len, rows)]).cumsum(0).int(),
    )
    sampled, *_ = GPUModelRunner.sample(runner, logits, batch, None)
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    output = AsyncOutput(ModelRunnerOutput(names, {}), sampled, counts, *streams, False, None).get_output()
    return {"failed": [finite.is_spoiled(output, name, True) for name in names], "sampler is safe": seen}


def test_the_gpu_runner_marks_the_requests_that_overflow():
    found = rocm_platform.run(source.patched(["gfx906"]), "gfx906", lambda: [step(PLAIN), step(DRAFTED)])
    assert found == [
        {"failed": [fails for *_, fails in requests], "sampler is safe": [True]}
        for requests in (PLAIN, DRAFTED)
    ]


def test_the_check_reads_nothing_back():
    """A meta tensor has no values, so anything that would wait for one raises."""
    spoiled, starts = finite.screen(torch.empty(6, 32, device="meta")), torch.empty(2, device="meta").int()
    assert finite.by_request(spoiled, starts, starts).shape == (2,)


def test_logits_in_the_middle_of_a_prompt_fail_nothing_unless_they_are_asked_for():
    def output(prompt):
        return SimpleNamespace(
            num_nans_in_logits={"a": 1},
            pooler_output=None,
            prompt_logprobs_dict={"a": prompt and SimpleNamespace(logprobs=torch.tensor([prompt]))},
            prompt_token_id_logprobs_dict={},
        )

    assert [finite.is_spoiled(output(row), "a", False) for row in (None, MASKED, NAN)] == [False, False, True]


def test_a_pooled_output_must_be_finite_throughout():
    pooled = [None, *map(torch.tensor, (GOOD, MASKED, NAN))]
    output = SimpleNamespace(num_nans_in_logits=None, pooler_output=pooled, req_ids=range(4))
    assert [finite.is_spoiled(output, index, False) for index in range(4)] == [False, False, True, True]


@pytest.mark.parametrize("build", ["cpu", "gfx942"])
def test_every_model_runner_that_samples_has_the_check(build):
    runners = {
        file.name if file.parent.name == "worker" else file.parent.name: "finite.screen" in ast.unparse(node)
        for file in source.patched([build]).glob("vllm/v1/worker/**/*model_runner.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef)
        and any(getattr(each, "name", "") in ("sample", "sample_tokens") for each in node.body)
    }
    assert runners and all(runners.values()), runners
