"""What vLLM makes of a text-only `vllm serve` of Qwen3-VL on a target. tests/models starts whole engines."""

import json
import shlex

import pytest

from dev.fake_gpu import rocm_platform
from dev.fake_gpu.checkout import Skipped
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


def engine_config(folder):
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.model_executor.models import ModelRegistry
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    [name] = CONFIG["architectures"]  # Or vLLM inspects the class in a new process, which is not on ROCm.
    ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    parser = FlexibleArgumentParser()
    ServeSubcommand().subparser_init(parser.add_subparsers())
    call = parser.parse_args(["serve", folder, *shlex.split(FLAGS), "--skip-tokenizer-init"])
    call.model = call.model_tag
    return AsyncEngineArgs.from_cli_args(call).create_engine_config()


def start(target, folder):
    Skipped(target).take_over({runtime.OVERRIDE: runtime.version(target)})
    config = engine_config(folder)
    return {
        "dtype": str(config.model_config.dtype),
        "compiler": config.compilation_config.backend,
        "fusions": [name for name, on in vars(config.compilation_config.pass_config).items() if on is True],
    }


@pytest.mark.slow
def test_inductor_is_on_with_no_fusion_that_needs_other_kernels(target, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    started = rocm_platform.forked(start, target, str(tmp_path))
    dtype = "torch.float16" if targets.table()[target].bf16 == "no" else "torch.bfloat16"
    assert (started["dtype"], started["compiler"]) == (dtype, "inductor")
    assert started["fusions"] == ["eliminate_noops"]
