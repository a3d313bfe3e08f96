"""vLLM's worker, whose start also compiles what a hybrid model, LoRA or a draft model would compile in a request."""

import math
from functools import partial
from itertools import cycle
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.model_executor.layers.mamba.abstract import get_kv_cache_checkpoint_alignment
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu import warmup

CHUNK = 64  # Of a delta net's prefill.
STEP_TOKENS = (5, 6, 17, 32, 33, 64, 65, 96, 97, 128, 129, 160, 513, 544)
"""Both ends of each range for which vLLM has a tile. Triton compiles again for a multiple of 16."""
LOGPROBS = (None, 0, 1, 2, 4, 8, 15, 16)
"""How many a request asks for. With the sampled token, they make each power of two that has a kernel."""


def compiles_late(config: Any) -> bool:
    model, drafts = config.model_config, config.speculative_config
    if model.is_encoder_decoder:  # A step of its would need the encoder's input.
        return False
    return bool(model.is_hybrid or config.lora_config or (drafts and drafts.method == "draft_model"))


class GfxWorker(gpu_worker.Worker):  # type: ignore[misc]
    def _maybe_activate_jit_monitor(self) -> None:
        """This is the last step of vLLM's warm-up, which has no batch with both a draft and a prompt."""
        config = self.vllm_config
        if config.kernel_config.enable_jit_warmup and compiles_late(config):
            self.run_mixed_steps()
        super()._maybe_activate_jit_monitor()

    def run_mixed_steps(self) -> None:
        runner = self.model_runner
        sizes = [each for each in STEP_TOKENS if runner.decode_query_len < each <= runner.max_num_tokens]
        with runner.maybe_setup_dummy_loras(runner.lora_config), warmup.preserve_serving_state(runner):
            for tokens, logprobs in zip(sizes, cycle(LOGPROBS)):
                execute = partial(self.execute_as_served, logprobs)
                warmup.run_mixed_prefill_decode_warmup(
                    runner, execute, self.sample_tokens, tokens, prefill_only_fallback=True
                )
        torch.accelerator.empty_cache()

    def execute_as_served(self, logprobs: int | None, step: Any) -> Any:
        """As under the scheduler, a long prompt leaves a state for the prefix cache. The null block gets it."""
        for request in step.scheduled_new_reqs:
            request.sampling_params.logprobs = logprobs
            if self.vllm_config.lora_config:
                request.lora_request = LoRARequest("warmup_1", 1, "/not/a/real/path")  # vLLM's first dummy.
        if alignment := get_kv_cache_checkpoint_alignment(self.vllm_config):
            offset = math.lcm(alignment, CHUNK)
            long = {
                name: (offset, 0) for name, tokens in step.num_scheduled_tokens.items() if tokens > offset
            }
            groups = range(len(self.model_runner.kv_cache_config.kv_cache_groups))
            step.mamba_prefill_checkpoints = dict.fromkeys(groups, long)
        return self.execute_model(step)
