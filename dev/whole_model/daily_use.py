"""A tiny model through what a daily recipe turns on, with torch.compile and graphs, against transformers.

scripts/nvidia run DIR gfx906 python3 -m dev.whole_model.daily_use MODEL FEATURE[,FEATURE...] REPORT.json
"""

import copy
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from PIL import Image

from dev.whole_model import checkpoints, companions, comparison
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx_hardware import choice

DRAFTS = {"mtp": 2, "dflash": 15, "eagle3": 2, "draft_model": 2}
CACHES = ("fp8", "int8_per_token_head", "fp8_per_token_head")
METRICS = ("num_preemptions", "prefix_cache_hits", "spec_decode_num_accepted_tokens")
SYSTEM_TOKENS, QUESTIONS, TURNS = 700, (3, 40, 129, 300, 17, 555), 3
FEW_BLOCKS = 26  # Four requests start in them, and cannot all finish.


@dataclass
class Use:
    """The checkpoints of one case, and the engine's options for them."""

    features: list[str]
    folder: Path
    model: Path
    expected: Any
    options: dict[str, Any] = field(default_factory=dict)
    image_prompt: str | None = None
    adapted: Any = None


def prepare(name: str, features: list[str], folder: Path) -> Use:
    if "image" in features:
        expected, prompt = companions.save_with_tower(name, folder / "model")
        use = Use(features, folder, folder / "model", expected, image_prompt=prompt)
        use.options = {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"image": 4, "video": 0}}
        use.options["mm_processor_kwargs"] = {"max_pixels": 2**18}
    else:
        use = Use(features, folder, *checkpoints.save_tiny(name, folder))
    for method in DRAFTS.keys() & features:
        # A random draft is never right, so a synthetic rate stands in for its verification.
        rates = [0.9**number for number in range(1, DRAFTS[method] + 1)]
        drafts = {"method": method, "num_speculative_tokens": len(rates)}
        drafts |= {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": rates}
        if method == "mtp":
            checkpoints.add_draft(use.model)
        else:
            drafts["model"] = str(companions.save_draft(method, use.expected.config, folder / "draft"))
        use.options["speculative_config"] = drafts
    for cache in set(CACHES) & set(features):
        use.options["kv_cache_dtype"] = cache
    if "preemption" in features:
        use.options |= {"num_gpu_blocks_override": FEW_BLOCKS, "max_model_len": 1024}
    if "lora" in features:
        use.adapted = companions.save_adapter(use.expected, folder / "adapter")
        use.options |= {"enable_lora": True, "max_lora_rank": companions.RANK}
    return use


def start(use: Use, **options: object) -> Any:
    os.environ[choice.FAST] = str(int("fast" in use.features))
    usual = {
        **{"skip_tokenizer_init": True, "disable_log_stats": False, "enable_prefix_caching": True},
        **{"max_num_seqs": 4, "max_num_batched_tokens": 640, "max_model_len": 2048},
        **{"kv_cache_memory_bytes": 2**28, "gpu_memory_utilization": 0.02},  # Many of these share the GPU.
    }
    return importlib.import_module("vllm").LLM(str(use.model), **usual | use.options | options)


def tokens(count: int) -> list[int]:
    return torch.randint(checkpoints.VOCABULARY, [count]).tolist()


def generate(llm: Any, prompts: list[Any], length: int = 40, **options: object) -> list[Any]:
    how = importlib.import_module("vllm").SamplingParams(
        temperature=0, max_tokens=length, logprobs=0, ignore_eos=True, detokenize=False
    )
    prompts = [{"prompt_token_ids": each} if isinstance(each, list) else each for each in prompts]
    return list(llm.generate(prompts, how, use_tqdm=False, **options))


def conversations(llm: Any, **options: Any) -> Iterator[Any]:
    """More of them than the engine runs at once, so that prompts and decodes share steps."""
    system = tokens(SYSTEM_TOKENS)
    talks = [system + tokens(length) for length in QUESTIONS]
    for _ in range(TURNS):
        yield from (answers := generate(llm, talks, **options))
        talks = [[*each.prompt_token_ids, *each.outputs[0].token_ids, *tokens(150)] for each in answers]


def seeing(model: Any, folder: Path, image: Any) -> Any:
    """A copy of the reference that gets this image with its tokens."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = processor(image, return_tensors="pt")

    def add_image(module: Any, given: Any, named: Any) -> Any:
        kinds = (given[0] == module.config.image_token_id).int()
        return given, {**named, **inputs.to(module.device), "mm_token_type_ids": kinds}

    (copied := copy.deepcopy(model)).register_forward_pre_hook(add_image, with_kwargs=True)
    return copied


def answers(llm: Any, use: Use) -> Iterator[tuple[Any, Any]]:
    """Each with the reference that it must match."""
    torch.manual_seed(0)
    if "preemption" in use.features:
        yield from ((use.expected, each) for each in generate(llm, [tokens(60) for _ in range(4)], 900))
    elif use.adapted:
        adapter = importlib.import_module("vllm.lora.request").LoRARequest(
            "one", 1, str(use.folder / "adapter")
        )
        found = conversations(llm, lora_request=[None, adapter] * (len(QUESTIONS) // 2))
        yield from zip(cycle((use.expected, use.adapted)), found)
    elif use.image_prompt:
        for size in ((256, 256), (320, 480)):
            image = Image.fromarray(torch.randint(256, (*size, 3), dtype=torch.uint8).numpy())
            prompt = {"prompt": use.image_prompt, "multi_modal_data": {"image": image}}
            yield from (
                (seeing(use.expected, use.model, image), each) for each in generate(llm, [prompt] * 2)
            )
    else:
        yield from ((use.expected, each) for each in conversations(llm))


@contextmanager
def rounding_as(cache: str) -> Iterator[None]:
    """transformers then rounds its keys and values as such a cache does."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def rounded(x: torch.Tensor) -> torch.Tensor:
        if cache not in CACHES:
            return x
        scale = x.abs().amax(-1, keepdim=True) / (127 if "int8" in cache else 448) if "token" in cache else 1
        return (
            (x / scale).round() if "int8" in cache else (x / scale).to(torch.float8_e4m3fn).float()
        ) * scale

    def attend_to_rounded(q: Any, k: Any, v: Any, **named: Any) -> Any:
        return attend(q, rounded(k), rounded(v), **named)

    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attend_to_rounded):
        yield


def run(name: str, features: list[str], folder: Path) -> dict[str, Any]:
    from dev.fake_gpu.nvidia import as_amd
    from dev.whole_model.on_nvidia import ONLY_IN_HIP, allow_an_older_torch

    os.environ.update(
        device.ONE_PROCESS, VLLM_CACHE_ROOT=str(folder / "cache"), VLLM_DISABLED_KERNELS=ONLY_IN_HIP
    )
    allow_an_older_torch()
    use = prepare(name, features, folder)
    importlib.import_module("vllm")
    device.inspect_models_here()
    llm, kernel = start(use), importlib.import_module("triton").JITFunction
    with mock.patch.object(kernel, "_do_compile", autospec=True, side_effect=kernel._do_compile) as compiled:
        pairs = list(answers(llm, use))
    config = llm.llm_engine.vllm_config
    with rounding_as(config.cache_config.cache_dtype):
        found = [each for model, answer in pairs for each in comparison.differences(model.cuda(), answer)]
    models = (
        config.model_config,
        *([drafts.draft_model_config] if (drafts := config.speculative_config) else []),
    )
    return {
        "errors": asdict(comparison.summary(found)),
        "types": [str(each.dtype).removeprefix("torch.") for each in models],
        "compiled late": sorted({call.args[0].__name__ for call in compiled.call_args_list}),
        "launches": sorted(+as_amd.LAUNCHES),
        **{
            name: each.value
            for each in llm.get_metrics()
            if (name := each.name.removeprefix("vllm:")) in METRICS
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[3]).write_text(json.dumps(run(sys.argv[1], sys.argv[2].split(","), Path(scratch))))
