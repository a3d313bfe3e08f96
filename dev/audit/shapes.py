"""The models whose kernels are audited: shapes from the table of models, cut to one layer of each kind."""

from typing import Any

from vllm_gfx.models import cells


def cut(name: str, **changes: object) -> dict[str, Any]:
    return {**cells.shape(name, is_cut=True).config, **changes}


def language_model(name: str, architecture: str, model_type: str) -> dict[str, Any]:
    return {**cut(name)["text_config"], "architectures": [architecture], "model_type": model_type}


MODELS = {
    **{
        name: cut(name)
        for name in ("Llama-3.1-8B", "Qwen3-0.6B", "Qwen3-30B-A3B", "Gemma-2-2B", "Gemma-3-1B")
    },
    "Qwen3.5-35B-A3B": language_model("Qwen3.5-35B-A3B", "Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"),
}
