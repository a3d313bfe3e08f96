"""Finds the Triton kernels that a recipe would compile during a request. It compiles none itself.

scripts/env python -m dev.models.late_kernels TARGET RECIPE|lora|draft_model MODEL FORMAT REPORT.json
"""

import importlib
import json
import os
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import save_file

from dev.fake_gpu import triton_offline
from dev.fake_gpu.checkout import Skipped
from dev.models import check, checkpoints
from dev.setup.workspace import ROOT, Failure
from vllm_gfx.trial.fake_gpu.gpu import sample
from vllm_gfx_hardware import choice

RECIPES = ROOT / "src/vllm_gfx/recipes"
FEATURES: dict[str, dict[str, Any]] = {
    "lora": {"enable-lora": True},
    "draft_model": {"speculative-config": {"method": "draft_model", "num_speculative_tokens": 2}},
}
Variant = dict[str, str]
"""What Triton specialises a kernel on, by argument."""
# Triton compiles again for an integer that is 1 or a multiple of 16, and for an address that is not one.
PROMPTS = ([1], [16], [33, 64], [5, 48, 257], [1600, 3, 2, 31], [4100], [2048, 2500, 96, 1, 7])
IMAGES = ((64, 64), (512, 512), (200, 330), (1400, 900))
SAMPLING: tuple[dict[str, Any], ...] = (
    {"temperature": 1.0, "top_k": 20, "top_p": 0.95},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "presence_penalty": 1.5},
    {"temperature": 0},
    {"temperature": 1.0},
    *({"temperature": 0, "logprobs": count} for count in (0, 3, 20)),
)


class Specialised(Skipped):
    """Its kernels are skipped, once Triton has worked out which variant each launch needs."""

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.variants: dict[str, list[Variant]] = defaultdict(list)

    def install_kernels(self) -> None:
        def run(kernel: Any, *values: object, grid: object, warmup: bool, **named: object) -> None:
            *_, bind = kernel.device_caches[runtime.driver.active.get_current_device()]
            arguments, specialisation, options = bind(*values, **named)
            variant = dict(zip(arguments, map(str, specialisation), strict=True)) | {"options": str(options)}
            if variant not in self.variants[kernel.__name__]:
                self.variants[kernel.__name__].append(variant)
            if not warmup:
                sample(arguments)

        triton_offline.install(self.target)
        runtime = importlib.import_module("triton.runtime")
        runtime.JITFunction.run = run


def batches(image_prompt: str | None) -> Iterator[list[Any]]:
    """Each conversation comes back with one more turn, and so finds its start in the prefix cache."""
    from PIL import Image

    tokens = random.Random(0)
    for lengths in PROMPTS:
        talks = [tokens.choices(range(100), k=length) for length in lengths]
        for more in (0, 40):
            yield [{"prompt_token_ids": talk + [7] * more} for talk in talks]
    if image_prompt:
        for sizes in (*([size] for size in IMAGES), IMAGES):
            images = [Image.new("RGB", size, len(sizes)) for size in sizes]
            yield [{"prompt": image_prompt * len(images), "multi_modal_data": {"image": images}}]


def difference(variant: Variant, known: list[Variant]) -> Variant:
    """From the nearest that the start compiled."""
    differences = ({name: kind for name, kind in variant.items() if kind != each.get(name)} for each in known)
    return min(differences, key=len, default={})


def adapter(folder: Path, width: int) -> Any:
    """It changes one square projection."""
    from vllm.lora.request import LoRARequest

    folder.mkdir()
    name, part = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight", torch.ones(8, width)
    tensors = {name.format("A"): part, name.format("B"): part.T.contiguous()}
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"r": len(part), "lora_alpha": 1, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return LoRARequest("one", 1, str(folder))


def find(gpu: Specialised, recipe: str, shape: str, format: str) -> dict[str, list[Variant]]:
    """The recipe's own checkpoint gives way to a mock one of this shape and format. It takes over the process."""
    from vllm import SamplingParams

    from vllm_gfx.trial import engine, settings

    given = FEATURES.get(recipe) or yaml.safe_load((RECIPES / f"{recipe}.yaml").read_text())
    given = {"max-num-seqs": 8, **given, "max-model-len": 16384}
    os.environ[choice.FAST] = str(int(given.pop("fast", False)))
    given.pop("model", None)
    flags = [f"--{key}" if value is True else f"--{key}={json.dumps(value)}" for key, value in given.items()]
    flags.append("--load-format=dummy")
    model = checkpoints.config(shape, format)
    with check.written(gpu.target, model, flags) as mock, ExitStack() as stack:
        arguments, adapters = settings.parse(mock.model, mock.flags), [None]
        if recipe == "lora":
            adapters.append(adapter(Path(mock.model, "adapter"), model["hidden_size"]))
        elif recipe == "draft_model":
            arguments.speculative_config["model"] = mock.model
        stack.enter_context(gpu.running())
        config = engine.without_a_card(arguments)
        config.kernel_config.enable_jit_warmup = True
        llm = engine.start(config).llm
        if recipe == "lora" and llm.list_loras():
            raise Failure("the start left an adapter, which would take the place of a user's")
        known = {name: list(variants) for name, variants in gpu.variants.items()}
        media = config.model_config.multimodal_config
        takes_images, choices, loras = (
            media and not media.language_model_only,
            cycle(SAMPLING),
            cycle(adapters),
        )
        for number, prompts in enumerate(batches(mock.image_prompt if takes_images else None)):
            for index, prompt in enumerate(prompts):
                how = SamplingParams(max_tokens=3 + index, ignore_eos=True, detokenize=False, **next(choices))
                llm.add_request(f"{number}-{index}", prompt, how, lora_request=next(loras))
            while llm.has_unfinished_requests():
                llm.step()
    late = {name: variants[len(known.get(name, [])) :] for name, variants in gpu.variants.items()}
    return {
        name: [difference(each, known.get(name, [])) for each in new] for name, new in late.items() if new
    }


if __name__ == "__main__":
    target, *case, report = sys.argv[1:]
    Path(report).write_text(json.dumps(find(check.set_up_fake_gpu(target, Specialised), *case)))
