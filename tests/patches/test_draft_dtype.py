"""The type that vLLM's arguments give a model and its draft on gfx906."""

import json

import pytest

from dev.fake_gpu import rocm_platform
from dev.setup import source
from vllm_gfx.trial.fake_gpu import device

SIZE = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1}
QWEN = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "dtype": "bfloat16"}
UNKNOWN = QWEN | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
HEAD = QWEN | {"architectures": ["Eagle3LlamaForCausalLM"], "model_type": "llama"}
BLOCKS = QWEN | {
    "architectures": ["DFlashDraftModel"],
    "dflash_config": {"mask_token_id": 5, "target_layer_ids": [0]},
}
DSPARK, XPRESS = (BLOCKS | {"architectures": [name]} for name in ("Qwen3DSparkModel", "Qwen3XPressModel"))
HALF = {"dtype": "float16"}
# The target, the method, the draft, --dtype, and what the draft runs in.
CASES = {
    "no weights of its own": (QWEN, "ngram", None, "auto", "float16"),
    "a safe family": (QWEN, "draft_model", QWEN, "auto", "float16"),
    "an unknown family": (QWEN, "draft_model", UNKNOWN, "auto", "bfloat16"),
    "a head saved in bfloat16": (QWEN, "eagle3", HEAD, "auto", "bfloat16"),
    "on a target saved in float16": (QWEN | HALF, "eagle3", HEAD, "auto", "bfloat16"),
    "a head saved in float16": (QWEN, "eagle3", HEAD | HALF, "auto", "float16"),
    "DFlash": (QWEN, "dflash", BLOCKS, "auto", "bfloat16"),
    "DFlash in float32": (QWEN, "dflash", BLOCKS | {"dtype": "float32"}, "auto", "bfloat16"),
    "DSpark": (QWEN, "dspark", DSPARK, "auto", "bfloat16"),
    "XPress": (QWEN, "dflash", XPRESS, "auto", "bfloat16"),
    "the user's choice": (QWEN, "eagle3", HEAD, "float16", "float16"),
}


def dtypes(folder):
    from vllm.engine.arg_utils import EngineArgs

    device.inspect_models_here()

    def saved(config):
        path = folder / str(len(list(folder.iterdir())))
        path.mkdir()
        (path / "config.json").write_text(json.dumps(config | SIZE))
        return str(path)

    def chosen(target, method, draft, dtype, _=None, **more):
        speculation = {"method": method, "num_speculative_tokens": 2, "model": draft and saved(draft), **more}
        config = EngineArgs(
            saved(target), dtype=dtype, speculative_config=speculation, skip_tokenizer_init=True
        ).create_engine_config()
        both = config.model_config, config.speculative_config.draft_model_config
        return [str(each.dtype).removeprefix("torch.") for each in both]

    tied = chosen(QWEN, "eagle3", HEAD, "auto", use_local_argmax_reduction=True)
    return {name: chosen(*case) for name, case in CASES.items()} | {"tied": tied}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return rocm_platform.run(source.patched(["gfx906"]), "gfx906", dtypes, tmp_path_factory.mktemp("models"))


@pytest.mark.parametrize("case", CASES)
def test_a_draft_that_may_overflow_gets_bfloat16_and_its_target_keeps_float16(found, case):
    assert found[case] == ["float16", CASES[case][-1]]


def test_a_draft_that_must_share_its_targets_type_moves_both_to_bfloat16(found):
    assert found["tied"] == ["bfloat16", "bfloat16"]
