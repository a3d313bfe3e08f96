"""Starts the model's engine, and brings it to each kind of step."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from vllm import SamplingParams
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker import gpu_worker

from vllm_gfx.trial import engine, settings
from vllm_gfx.trial.fake_gpu import ranks
from vllm_gfx_card.tune import weights

SPARE_BYTES, MOST_CACHE_BYTES = 3 * 2**29, 4 * 2**30
CONTEXTS = (4096, *[512] * 7, 64)
"""Of the first streams, and of every later one. Each has to be prefilled, which takes time."""
SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.95, "ignore_eos": True, "detokenize": False}


class Executor(UniProcExecutor):  # type: ignore[misc]
    def determine_available_memory(self) -> list[int]:
        """The timing needs memory of its own."""
        (free,) = super().determine_available_memory()
        return [min(max(free - SPARE_BYTES, free // 2), MOST_CACHE_BYTES)]


@dataclass(frozen=True)
class Step:
    streams: int = 0
    prompt: int = 0

    def __str__(self) -> str:
        if self.prompt:
            return f"prefill of {self.prompt} tokens"
        return f"decode of {self.streams} stream{'s' * (self.streams > 1)}"


class Driver:
    """Of several GPUs it builds the first one's share, so that the shapes are those that each GPU has."""

    def __init__(self, model: str, flags: Sequence[str]) -> None:
        vars(gpu_worker)["init_worker_distributed_environment"] = ranks.join
        arguments = settings.parse(model, flags)
        config = settings.config(
            arguments,
            **dict.fromkeys(("enforce_eager", "skip_tokenizer_init", "language_model_only"), True),
            **dict.fromkeys(("async_scheduling", "enable_extensible_kv_cache"), False),
            **dict.fromkeys(("pipeline_parallel_size", "data_parallel_size"), 1),
            load_format=weights.FORMAT,
            distributed_executor_backend="uni",
            max_model_len=-1,
        )
        weights.register()
        config.kernel_config.enable_jit_warmup = False  # The steps compile what they launch.
        text = config.model_config.hf_text_config
        text.num_hidden_layers = -(-text.num_hidden_layers // arguments.pipeline_parallel_size)
        if config.model_config.runner_type != "generate" or config.model_config.is_encoder_decoder:
            raise ValueError("only a model that generates text from text can be tuned")
        self.engine = engine.start(config, Executor)
        self.names = map(str, count())
        self.running: list[str] = []
        self.length = self.engine.config.model_config.max_model_len

    def steps(self) -> tuple[list[Step], list[Step]]:
        """Those that a server spends the most time in, and the others."""
        limits = self.engine.config.scheduler_config
        chunk = min(limits.max_num_batched_tokens, self.length // 4)
        main = [Step(streams=1), Step(streams=min(8, limits.max_num_seqs)), Step(prompt=chunk)]
        others = [Step(streams=n) for n in (2, 4, 16, 32, 64) if n <= limits.max_num_seqs]
        others += [Step(prompt=n) for n in (512, 128, 1024, 256, 2048, 4096) if n < chunk]
        return list(dict.fromkeys(main)), [step for step in others if step not in main]

    def add(self, tokens: int) -> None:
        prompt = torch.randint(
            self.engine.config.model_config.get_vocab_size(), [tokens], device="cpu"
        ).tolist()
        sampling = SamplingParams(max_tokens=self.length - tokens, **SAMPLING)
        self.running.append(name := next(self.names))
        self.engine.llm.add_request(name, {"prompt_token_ids": prompt}, sampling)

    def keep(self, streams: int) -> None:
        self.engine.llm.abort_request(self.running[streams:])
        del self.running[streams:]

    def approach(self, step: Step) -> bool:
        """Whether the engine's next step is that one. The cache may be too small for it."""
        self.keep(step.streams)
        if step.prompt:
            is_chunk = step.prompt == self.engine.config.scheduler_config.max_num_batched_tokens
            self.add(step.prompt * (1 + is_chunk))
            if is_chunk:  # A long prompt's chunks attend to earlier ones.
                self.engine.llm.step()
            return True
        for stream in range(len(self.running), step.streams):
            self.add(min(CONTEXTS[min(stream, len(CONTEXTS) - 1)], self.length // 2))
        prefills = sum(CONTEXTS) + step.streams * CONTEXTS[-1]
        for _ in range(
            step.streams + 2 * prefills // self.engine.config.scheduler_config.max_num_batched_tokens + 8
        ):
            if len(outputs := self.engine.llm.step()) == step.streams:
                return not any(each.finished for each in outputs)
        return False

    def advance(self) -> None:
        self.engine.llm.step()

    def models(self) -> list[Any]:
        """The model, and its draft."""
        runner = self.engine.runner
        drafter = getattr(runner, "speculator", None) or getattr(runner, "drafter", None)
        return [each for each in (runner.get_model(), getattr(drafter, "model", None)) if each is not None]
