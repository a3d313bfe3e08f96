"""A text-only `vllm serve` of Qwen3-VL on a target, from the argument parser to the end of the warm-up.

The model is narrowed and cut to one layer. Tensors are on the CPU and HIP operators do nothing. Each
Triton kernel that is launched, the sampler's too, is compiled for it and not run. torch.compile and graph
capture need a GPU, so they are configured and then turned off.
"""

import json
import shlex
import sys
from unittest.mock import MagicMock

import pytest

from dev.emulator import rocm_platform, triton_offline
from dev.setup import flash_attn, source
from vllm_gfx_hardware import runtime, targets

FLAGS = """--max-model-len 4096 --gpu-memory-utilization 0.95 --limit-mm-per-prompt '{"image": 0, "video": 0}'
--attention-backend TRITON_ATTN"""
CONFIG = {
    "architectures": ["Qwen3VLForConditionalGeneration"],
    "model_type": "qwen3_vl",
    "tie_word_embeddings": True,
    "text_config": {
        "dtype": "bfloat16",
        "num_hidden_layers": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151936,
        "rope_scaling": {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]},
    },
    "vision_config": {"depth": 1, "hidden_size": 1024, "num_heads": 16, "deepstack_visual_indexes": [0]},
}


def engine_config(folder, *more):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.model_executor.models import ModelRegistry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    [name] = CONFIG["architectures"]  # Or vLLM inspects the class in a new process, which is not on ROCm.
    ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    call = parser.parse_args(["serve", folder, *shlex.split(FLAGS), "--skip-tokenizer-init", *more])
    call.model = call.model_tag
    return AsyncEngineArgs.from_cli_args(call).create_engine_config()


def warm_up(config):
    import torch
    import vllm.v1.worker.cpu.shm  # noqa: F401  (vLLM's own stand-ins for streams and events.)
    from vllm.config import set_current_vllm_config
    from vllm.platforms import current_platform
    from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
    from vllm.v1.core.kv_cache_utils import get_kv_cache_configs
    from vllm.v1.engine.core import register_all_kvcache_specs
    from vllm.v1.worker.gpu_worker import Worker

    from dev.emulator import triton_dry_run

    type(current_platform).get_current_memory_usage = lambda *_: 0
    empty = torch.empty  # What a kernel would have written is used as an index, so it must be in range.
    torch.empty = lambda *size, **options: empty(*size, **options).zero_()
    torch._C._accelerator_isAllocatorInitialized = lambda: False
    with set_current_vllm_config(config), triton_dry_run.GpuIs(triton_dry_run.DEVICE):
        worker = Worker(config, 0, 0, "")
        worker.device = triton_dry_run.DEVICE
        worker._init_workspace_and_model_runner()
        worker.model_runner.load_model(load_dummy_weights=True)
        current_platform.update_block_size_for_backend(config)
        worker.model_runner.profile_run()
        register_all_kvcache_specs(config)
        specs = worker.get_kv_cache_spec()
        layout = resolve_kv_cache_layout(
            config, [worker.get_supported_kv_cache_layouts()], list(specs.values())
        )
        [cache] = get_kv_cache_configs(config, [specs], [2**26])
        cache.kv_cache_layout = layout.name
        worker.initialize_from_config(cache)
        worker.compile_or_warm_up_model()


def start(target, folder):
    import torch

    from dev.emulator import triton_dry_run

    triton_offline.install(target)
    sys.path.insert(0, str(flash_attn.patched()))
    triton_dry_run.DEVICE = torch.device("cpu")
    triton_dry_run.prepare_process()
    sys.modules["vllm.transformers_utils.processors.minimax_m3"] = MagicMock()  # It needs torchvision.
    config = engine_config(folder)
    with triton_offline.capture() as launches:
        warm_up(engine_config(folder, "-O0", "--max-num-seqs", "16"))
    return {
        "dtype": str(config.model_config.dtype),
        "compiler": config.compilation_config.backend,
        "fusions": [name for name, on in vars(config.compilation_config.pass_config).items() if on is True],
        "kernels": sorted({launch.name for launch in launches}),
    }


@pytest.mark.slow
def test_the_worker_starts_and_every_kernel_that_it_launches_compiles(target, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    env = {runtime.OVERRIDE: runtime.version(target)}
    started = rocm_platform.run(source.patched([target]), target, start, target, str(tmp_path), env=env)
    dtype = "torch.float16" if targets.table()[target].bf16 == "no" else "torch.bfloat16"
    assert (started["dtype"], started["compiler"]) == (dtype, "inductor")
    assert started["fusions"] == ["eliminate_noops"]
    assert {"_topk_topp_kernel", "_gumbel_sample_kernel"} <= {*started["kernels"]}
    assert any("attention" in name for name in started["kernels"])
