"""vLLM's own GPUModelRunner.sample and samplers, in the interpreter, around logits that a test gives."""

import importlib
import traceback
from types import SimpleNamespace

import numpy as np
import torch

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.interpreted import Interpreted, Tally
from vllm_gfx_card.quantized_models import vllm

PROMPT, DRAFTS = [3, 1, 4, 1, 5], 2


def run_cases(target, cases, env=None):
    """As dev.fake_gpu.layers.run_cases, with the host's memory that a sampler's settings are in."""
    for name in rocm_platform.SHARED_IMPORTS:
        importlib.import_module(name)

    def run():
        ran, results = [], {}
        with Interpreted(target, Tally(), ran.append).take_over(env).running(), torch.inference_mode():
            for name, case in cases.items():
                ran.clear()
                try:
                    results[name] = case(ran)
                except Exception:
                    results[name] = traceback.format_exc()
        return results

    return rocm_platform.forked(run)


def runner_for(requests, size, is_stock=False, processors=(), method="standard"):
    """`requests` has the arguments of each one's SamplingParams."""
    from vllm_gfx_kernels.sampling import adapter

    device, count = torch.device("cpu"), len(requests)
    states = vllm("v1.worker.gpu.states").RequestState(count, 16, 16, DRAFTS, size, device)
    config = SimpleNamespace(speculative_config=None, reasoning_config=None)
    sampler = (adapter.Sampler if is_stock else adapter.sampler)(
        vllm_config=config,
        max_num_reqs=count,
        vocab_size=size,
        device=device,
        req_states=states,
        num_speculative_tokens=1 + DRAFTS,
        custom_logits_processors=processors,
    )
    sampler.is_warm = True
    for index, request in enumerate(requests):
        states.add_request(str(index), len(PROMPT), PROMPT, len(PROMPT), 8)
        settings = vllm("sampling_params").SamplingParams(**{"seed": index} | request)
        settings._bad_words_token_ids = [[7]] if settings.bad_words else None
        sampler.add_request(states.req_id_to_index[str(index)], settings)
    states.apply_staged_writes()
    sampler.apply_staged_writes()
    drafting = SimpleNamespace(
        num_speculative_tokens=DRAFTS,
        enable_adaptive_verification=False,
        rejection_sample_method=method,
        fly_entropy_threshold=0,
        fly_entropy_top_k=0,
        fly_window_size=1,
    )
    verifier = vllm("v1.worker.gpu.spec_decode.rejection_sampler").RejectionSampler(sampler, drafting, device)
    return SimpleNamespace(
        places=np.array([states.req_id_to_index[str(index)] for index in range(count)]),
        model_state=SimpleNamespace(compute_sample_logits=lambda hidden: hidden),
        heads=SimpleNamespace(logits=lambda hidden, *_: hidden),
        masked_token_ids=None,
        batch_sharder=None,
        sampler=sampler,
        rejection_sampler=verifier,
        speculator=SimpleNamespace(draft_logits=None),
    )


def sample(runner, logits, drafts=None, grammar=None):
    """The SamplerOutput. `drafts` has the tokens that follow each request's first row."""
    count, each = len(runner.places), len(logits) // len(runner.places)
    places, local = torch.from_numpy(runner.places), torch.arange(each).repeat(count)
    tokens = torch.zeros(count, each, dtype=torch.int32)
    if drafts is not None:
        tokens[:, 1:] = drafts
    starts, lengths = (
        np.arange(count + 1, dtype=np.int32) * each,
        torch.full([count], len(PROMPT) + each).int(),
    )
    batch = SimpleNamespace(
        num_reqs=count,
        num_draft_tokens=len(logits) - count,
        idx_mapping=places,
        idx_mapping_np=runner.places,
        expanded_idx_mapping=places.repeat_interleave(each),
        expanded_local_pos=local.int(),
        logits_indices=torch.arange(len(logits)),
        cu_num_logits=torch.from_numpy(starts),
        cu_num_logits_np=starts,
        input_ids=tokens.flatten(),
        positions=local + len(PROMPT),
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths,
    )
    return vllm("v1.worker.gpu.model_runner").GPUModelRunner.sample(runner, logits, batch, grammar)[0]
