"""A tiny GGUF file through the engine as users get it, with torch.compile and graphs, against llama.cpp.

scripts/nvidia run DIR gfx906 python3 -m dev.whole_model.gguf_on_nvidia DIR/gguf/MODEL DRAFTS REPORT.json
"""

import importlib
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dev.fake_gpu.nvidia import as_amd
from dev.whole_model import gguf_models, llama_cpp, on_nvidia
from vllm_gfx.trial.fake_gpu import device


def run(model: Path, drafts: int, scratch: Path) -> dict[str, Any]:
    os.environ.update(device.ONE_PROCESS, VLLM_CACHE_ROOT=str(scratch / "cache"))
    on_nvidia.allow_an_older_torch()
    vllm = importlib.import_module("vllm")
    device.inspect_models_here()
    llm = vllm.LLM(
        str(llama_cpp.unpacked(model / gguf_models.FILE, scratch)),
        speculative_config={"method": "mtp", "num_speculative_tokens": drafts} if drafts else None,
        limit_mm_per_prompt={"image": 1, "video": 0},
        skip_mm_profiling=True,
        max_logprobs=-1,
        max_model_len=1024,
        max_num_seqs=8,
        max_num_batched_tokens=512,
        kv_cache_memory_bytes=2**29,
        gpu_memory_utilization=0.02,  # Many of these share the GPU.
    )
    answers = gguf_models.expected(model)
    kinds = {"text": answers[: len(gguf_models.PROMPTS)], "image": answers[len(gguf_models.PROMPTS) :]}
    return {
        "errors": {
            kind: asdict(gguf_models.errors(llm, model, each)) for kind, each in kinds.items() if each
        },
        "dtype": str(llm.llm_engine.vllm_config.model_config.dtype),
        "launches": +as_amd.LAUNCHES,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[3]).write_text(json.dumps(run(Path(sys.argv[1]), int(sys.argv[2]), Path(folder))))
