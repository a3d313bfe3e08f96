"""Starts a checkpoint's engine on the pretend GPU with the launcher's flags, and sends it requests."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from dev.fake_gpu import triton_offline
from dev.models import checkpoints, weights
from dev.models.gpu import Gpu, vllm
from dev.whole_model import memory
from vllm_gfx.models import cells, formats

PROMPT_TOKENS, PICTURE_PIXELS, SAMPLES = 256, 512, 16000
WITHOUT_A_CARD = {
    # Inductor would compile for the CPU. One graph is captured, so that vLLM's conditions for graphs are tested.
    "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [1]},
    "enable_extensible_kv_cache": False,  # It needs the driver's virtual memory.
    "kernel_config": {"enable_jit_warmup": False},  # The requests compile what they launch.
}


@dataclass(frozen=True)
class Engine:
    llm: Any
    picture: str | None

    @property
    def config(self) -> Any:
        return self.llm.vllm_config

    @property
    def weights_bytes(self) -> int:
        return int(self.llm.model_executor.driver_worker.model_runner.model_memory_usage)

    def prompt(self, length: int, first: int) -> Any:
        tokens = {"prompt_token_ids": [first] * length}
        if not self.config.model_config.is_encoder_decoder:
            return tokens
        sound = {"prompt": "", "multi_modal_data": {"audio": (numpy.zeros(SAMPLES, numpy.float32), SAMPLES)}}
        return {"encoder_prompt": sound, "decoder_prompt": tokens}

    def add(self, name: str, prompt: Any) -> None:
        if self.config.model_config.runner_type == "pooling":
            settings = vllm("pooling_params").PoolingParams(task="embed")
        else:
            settings = vllm("sampling_params").SamplingParams(
                max_tokens=64, temperature=0, ignore_eos=True, detokenize=False
            )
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

    def exercise(self) -> Iterator[str]:
        """Yields the name of each kind of step, once it has run."""
        self.add("first", self.prompt(PROMPT_TOKENS, 7))
        self.answer("first")
        yield "prefill"
        if self.config.model_config.runner_type == "pooling":
            return
        self.answer("first")
        yield "decode with MTP" if self.config.speculative_config else "decode"
        self.add("second", self.prompt(PROMPT_TOKENS - 1, 8))
        with self.scheduled() as steps:
            self.answer("second")
        if not any(len(step) == 2 for step in steps):
            raise RuntimeError(f"no step had both a decode and a prefill: {steps}")
        yield "mixed"
        if self.picture:
            image = Image.new("RGB", (PICTURE_PIXELS, PICTURE_PIXELS))
            self.add("third", {"prompt": self.picture, "multi_modal_data": {"image": image}})
            self.answer("third")
            yield "picture"


@cache
def parser() -> Any:
    return vllm("engine.arg_utils").EngineArgs.add_cli_args(
        vllm("utils.argparse_utils").FlexibleArgumentParser()
    )


@contextmanager
def start(gpu: Gpu, settings: Mapping[str, Any], flags: Sequence[str], **options: Any) -> Iterator[Engine]:
    """`flags` are those of `vllm serve`, and `options` those of EngineArgs."""
    with tempfile.TemporaryDirectory() as folder:
        picture = checkpoints.write(Path(folder), settings)
        model = Path(folder)
        if formats.quantization(settings).format == formats.GGUF:
            model, picture = checkpoints.write_gguf(model), None
        elif "expert_dtype" in settings:  # DeepSeek V4 is published in a layout of its own.
            options["load_format"] = "dummy"
        elif options.get("load_format") != "dummy":
            weights.write(model, settings, has_head=cells.MTP in flags)
            options["model_loader_extra_config"] = {"enable_weights_track": True}  # Each one must be found.
        parsed, _ = parser().parse_known_args(["--model", str(model), *flags])
        vars(parsed).update(WITHOUT_A_CARD | options, distributed_executor_backend="uni")
        if parsed.speculative_config:  # A decode then has the draft's token too.
            parsed.compilation_config = {**parsed.compilation_config, "cudagraph_capture_sizes": [2]}
        arguments = vllm("engine.arg_utils").EngineArgs.from_cli_args(parsed)
        as_server = vllm("usage.usage_lib").UsageContext.OPENAI_API_SERVER
        with memory.GpuIsHost(Counter()), gpu.tensors, triton_offline.listen(gpu.launched):
            yield Engine(
                vllm("v1.engine.llm_engine").LLMEngine.from_engine_args(arguments, as_server), picture
            )
