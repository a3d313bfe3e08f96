"""Starts vLLM's engine on the fake GPU, and sends it requests. Import it once that GPU has taken over."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy
from PIL import Image
from vllm import PoolingParams, SamplingParams
from vllm.v1.engine.llm_engine import LLMEngine
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from vllm_gfx.trial import settings

PROMPT_TOKENS, IMAGE_PIXELS, SAMPLES = 256, 512, 16000


@dataclass(frozen=True)
class Engine:
    llm: Any

    @property
    def config(self) -> Any:
        return self.llm.vllm_config

    @property
    def runner(self) -> Any:
        return self.llm.model_executor.driver_worker.model_runner

    def prompt(self, length: int, first: int) -> Any:
        tokens = {"prompt_token_ids": [first] * length}
        if not self.config.model_config.is_encoder_decoder:
            return tokens
        sound = {"prompt": "", "multi_modal_data": {"audio": (numpy.zeros(SAMPLES, numpy.float32), SAMPLES)}}
        return {"encoder_prompt": sound, "decoder_prompt": tokens}

    def add(self, name: str, prompt: Any) -> None:
        if self.config.model_config.runner_type == "pooling":
            settings = PoolingParams(task=self.llm.get_supported_tasks()[0])
        else:
            settings = SamplingParams(max_tokens=64, temperature=0, ignore_eos=True, detokenize=False)
        self.llm.add_request(name, prompt, settings)

    def answer(self, name: str) -> None:
        """Steps until that request has given an output."""
        for _ in range(8):
            for output in self.llm.step():
                if isinstance(output.outputs, list) and output.finished:
                    raise RuntimeError(
                        f"the engine ended the request {output.request_id}: {output.outputs[0]}"
                    )
                if output.request_id == name:
                    return
        raise RuntimeError(f"the request {name} was not answered")

    @contextmanager
    def scheduled(self) -> Iterator[list[dict[str, int]]]:
        """Collects each step's tokens, by request."""
        scheduler, steps = self.llm.engine_core.engine_core.scheduler, []

        def schedule(*arguments: object, **named: object) -> Any:
            output = type(scheduler).schedule(scheduler, *arguments, **named)
            steps.append(output.num_scheduled_tokens)
            return output

        scheduler.schedule = schedule
        yield steps
        del scheduler.schedule

    def exercise(self, image_prompt: str | None = None) -> Iterator[str]:
        """Yields the name of each kind of step, once it has run. `image_prompt` stands for an image."""
        limits = self.config.scheduler_config
        length = min(
            PROMPT_TOKENS, self.config.model_config.max_model_len // 2, limits.max_num_batched_tokens
        )
        self.add("first", self.prompt(length, 7))
        self.answer("first")
        yield "prefill"
        if self.config.model_config.runner_type == "pooling":
            return
        self.answer("first")
        yield "decode with MTP" if self.config.speculative_config else "decode"
        if limits.max_num_seqs == 1:
            return
        self.add("second", self.prompt(length - 1, 8))
        with self.scheduled() as steps:
            self.answer("second")
        if not any(len(step) == 2 for step in steps):
            raise RuntimeError(f"no step had both a decode and a prefill: {steps}")
        yield "mixed"
        if image_prompt:
            image = Image.new("RGB", (IMAGE_PIXELS, IMAGE_PIXELS))
            self.add("third", {"prompt": image_prompt, "multi_modal_data": {"image": image}})
            self.answer("third")
            yield "image"


def without_a_card(arguments: Namespace, **changes: Any) -> Any:
    """The engine's settings, less what needs a real GPU. `changes` are fields of EngineArgs."""
    drafts = (arguments.speculative_config or {}).get("num_speculative_tokens") or 0
    # Inductor would compile for the CPU. One graph is captured, so that vLLM's conditions for graphs are tested.
    compilation = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [1 + drafts]}
    needed = {
        "compilation_config": compilation,
        "enable_extensible_kv_cache": False,  # It needs the driver's virtual memory.
        "distributed_executor_backend": "uni",
    }
    config = settings.config(arguments, **needed | changes)
    config.kernel_config.enable_jit_warmup = False  # The requests compile what they launch.
    return config


def start(config: Any, executor: type = UniProcExecutor) -> Engine:
    """Call it, and use the engine, inside the GPU's `running` block."""
    return Engine(LLMEngine(config, executor, log_stats=False, usage_context=settings.AS_SERVER))
